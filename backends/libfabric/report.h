/* SPDX-License-Identifier: MIT */
/* Results, in the form that pindown's callers expect. */
#ifndef PD_OFI_REPORT_H
#define PD_OFI_REPORT_H

/* Sets the last error from what a libfabric call returned, and gives it as a negative errno. */
int pd_ofi_fail(int result, const char *call);

#endif
