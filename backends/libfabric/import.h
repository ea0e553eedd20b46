/* SPDX-License-Identifier: MIT */
#ifndef PD_OFI_IMPORT_H
#define PD_OFI_IMPORT_H

#include <stdint.h>

/* How often a provider's cache has asked pindown about this thread's registrations. */
uint64_t pd_ofi_import_questions(void);

#endif
