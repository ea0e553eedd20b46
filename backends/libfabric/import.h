/* SPDX-License-Identifier: MIT */
/* libfabric's one slot for an imported monitor. */
#ifndef PD_OFI_IMPORT_H
#define PD_OFI_IMPORT_H

#include <stdbool.h>

/* Whether pindown is the monitor under the providers' cache. */
bool pd_ofi_monitoring(void);

#endif
