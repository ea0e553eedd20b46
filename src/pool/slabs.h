/* SPDX-License-Identifier: MIT */
/* What the cache needs to know about pool memory. */
#ifndef PD_POOL_SLABS_H
#define PD_POOL_SLABS_H

#include <stdbool.h>
#include <stdint.h>

struct pd_slab_extent {
    uintptr_t start, end;
    uint32_t access; /* the pool's */
};

/* Finds the slab that holds all of [start, end). One load when the process has no slab. */
bool pd_slab_find(uintptr_t start, uintptr_t end, struct pd_slab_extent *extent);

/* The pools' handlers lock them all, after any that is added later has run. False: no memory. */
bool pd_pool_add_fork_handlers(void);

#endif
