/* SPDX-License-Identifier: MIT */
/* What the driver says of an address. */
#ifndef PD_CUDA_QUERY_H
#define PD_CUDA_QUERY_H

#include "driver.h"

#include <pindown/adapter.h>

/* Where memory came from. */
enum pd_cuda_source {
    PD_CUDA_MALLOC,
    PD_CUDA_MAPPED,
    PD_CUDA_POOL,
    PD_CUDA_PINNED,
    PD_CUDA_MANAGED,
    PD_CUDA_SOURCES
};

/* The places in pindown_memory.ids. */
enum { PD_CUDA_BUFFER_ID, PD_CUDA_BLOCK_ID, PD_CUDA_PLACE };

/* What a hit asks for, in one call. */
enum { PD_CUDA_ATTRIBUTES = 8 };
extern const CUpointer_attribute pd_cuda_attributes[PD_CUDA_ATTRIBUTES];

/* An adapter's identify. */
int pd_cuda_identify(void *unused, const void *addr, struct pindown_memory *memory);

/* Finds out whether a thread with no context is told of this memory. A context must be current. */
void pd_cuda_learn_context_need(const void *addr);
/* -EFAULT if the address is only reserved. */
int pd_cuda_source_of(const void *addr, enum pd_cuda_source *source);

/* Call it in a forked child. If the parent had used CUDA, the child must not: false from then on.
 */
void pd_cuda_after_fork(void);
bool pd_cuda_is_usable(void);

#endif
