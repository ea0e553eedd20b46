/* SPDX-License-Identifier: MIT */
#ifndef PD_OFI_IMPORT_H
#define PD_OFI_IMPORT_H

#include <stdbool.h>
#include <stdint.h>

/* The context of our own fi_open(), by which "pindown run" tells it from another library's. */
#define PD_OFI_OWN_OPEN ((void *)0x70646f77)

/* Whether libfabric has pindown's monitor, be it to keep its cache safe or off. */
bool pd_ofi_import_holds_slot(void);

/* Whether a provider's cache is open under pindown's monitor. */
bool pd_ofi_import_running(void);

/* How often a provider's cache has asked pindown about this thread's registrations. */
uint64_t pd_ofi_import_questions(void);

#endif
