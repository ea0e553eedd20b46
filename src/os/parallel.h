/* SPDX-License-Identifier: MIT */
#ifndef PD_OS_PARALLEL_H
#define PD_OS_PARALLEL_H

#include <stddef.h>

enum { PD_MAX_JOBS = 16 };

/*
 * Runs the jobs 0 to count - 1 at once, and returns when all are done. The first runs on this
 * thread, and so does any for which no thread can be started. The other threads take no signal.
 */
void pd_in_parallel(size_t count, void (*job)(void *ctx, size_t index), void *ctx);
/* The CPUs that this thread may run on, which those threads inherit. At least 1. */
size_t pd_usable_cpus(void);

#endif
