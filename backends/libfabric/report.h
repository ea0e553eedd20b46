/* SPDX-License-Identifier: MIT */
/* Results, in the form that pindown's callers expect. */
#ifndef PD_OFI_REPORT_H
#define PD_OFI_REPORT_H

#include <stddef.h>

/* Sets the last error from what a libfabric call returned, and gives it as a negative errno. */
int pd_ofi_fail(int result, const char *call);

/* Copies as much of a size-first struct as the caller's version of it holds. */
int pd_ofi_write_struct(const char *what, const void *from, size_t from_size, void *to);

#endif
