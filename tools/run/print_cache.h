/* SPDX-License-Identifier: MIT */
/* The end of the summary, on stderr: what --cache did, and the option that would help, if any. */
#ifndef RUN_PRINT_CACHE_H
#define RUN_PRINT_CACHE_H

#include "print.h"

void print_cache(const struct summary *summary);

#endif
