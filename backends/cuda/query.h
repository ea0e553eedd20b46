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
enum { PD_CUDA_BUFFER_ID, PD_CUDA_BLOCK_ID, PD_CUDA_PLACE, PD_CUDA_IDS };

/* What a hit asks for, in one call. The place counts, since a block can be mapped elsewhere. */
extern const CUpointer_attribute pd_cuda_ids[PD_CUDA_IDS];

/* An adapter's identify and has_ids. */
int pd_cuda_identify(void *unused, const void *addr, struct pindown_memory *memory);
int pd_cuda_has_ids(void *unused, const void *addr, const uint64_t ids[3]);

/* Finds out whether a thread with no context is told of this memory. A context must be current. */
void pd_cuda_learn_context_need(const void *addr);
/* -EFAULT if the address is only reserved. */
int pd_cuda_source_of(const void *addr, enum pd_cuda_source *source);

/* Call it in a forked child. */
void pd_cuda_after_fork(void);
/* False in a child whose parent had used CUDA: it must not call the driver. */
bool pd_cuda_is_usable(void);

#endif
