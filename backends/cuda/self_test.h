/* SPDX-License-Identifier: MIT */
/* Proves on the driver itself that each source of memory can be cached. */
#ifndef PD_CUDA_SELF_TEST_H
#define PD_CUDA_SELF_TEST_H

#include "query.h"

struct pd_cuda_verdict {
    enum { PD_CUDA_UNTESTED, PD_CUDA_PROVED, PD_CUDA_UNPROVABLE, PD_CUDA_REFUTED } state;
    char why[80]; /* unless it is proved; it is empty before the first try */
};

/*
 * Tests the sources that are untested, in the current context. One stays so if the GPU was full.
 * For pinned host memory, "proved" means that a hit needs no check.
 */
void pd_cuda_self_test(struct pd_cuda_verdict verdicts[PD_CUDA_SOURCES]);

/* Whether the driver has allocated this pinned memory. It means nothing until that is proved. */
bool pd_cuda_has_allocated(void *host);

#endif
