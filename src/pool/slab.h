/* SPDX-License-Identifier: MIT */
/*
 * A slab is one mapping. One for small buffers is cut into runs of 64 KiB. A bin is one or more
 * adjacent runs that hold buffers of one size. A large buffer has a slab to itself. Nothing about a
 * slab is stored inside it, where a peer could overwrite it and a forked child may not find it.
 */
#ifndef PD_POOL_SLAB_H
#define PD_POOL_SLAB_H

#include "registry.h"

#include <stdbool.h>
#include <stddef.h>

enum {
    PD_BUFFER_MIN = 64,
    PD_RUN_SIZE = 64 << 10,
    PD_SLAB_SIZE = 256 << 10, /* a cache pins a whole slab, and lock limits can be 8 MiB */
    PD_HUGE_SLAB_SIZE = 2 << 20,
};

/*
 * A place in a list, which can be left without knowing the list. This is LIST_ENTRY of sys/queue.h,
 * which the core cannot use: it must build with libc alone, and musl has no such header.
 */
struct pd_pool_link {
    struct pd_pool_link *next, **to_this; /* to_this is NULL outside a list */
};

struct pd_bin {
    struct pd_pool_link link; /* among the pool's bins of this size that have room */
    struct pd_slab *slab;
    size_t buffer_size;
    uint32_t runs; /* a bit for each of the slab's runs that it covers */
    uint16_t capacity, used;
    uint64_t taken[PD_RUN_SIZE / PD_BUFFER_MIN / 64];
};

/* The lock of the slab's pool guards every field that changes. */
struct pd_slab {
    struct pd_pool_link link; /* among the pool's slabs that have room, or its empty ones */
    struct pd_range_node range;
    struct pd_slab_listing listing;
    unsigned generation;
    unsigned run_count; /* 1 if it holds a large buffer */
    uint32_t used_runs;
    struct pd_bin bins[]; /* by first run */
};

/* len is a multiple of the page size, or of PD_HUGE_SLAB_SIZE if huge. */
int pd_slab_create(size_t len, unsigned run_count, bool huge, struct pd_slab **slab);

/* Makes the slab known to caches. End it with pd_slab_destroy() after this, and not before. */
void pd_slab_publish(struct pd_slab *slab, uint32_t access);
void pd_slab_destroy(struct pd_slab *slab);

/* Ends a slab that was never published, and keeps its addresses from being mapped again. */
void pd_slab_abandon(struct pd_slab *slab);

/*
 * In a forked child, registered parts of the parent's slabs may be missing, and anything may have
 * been mapped there since. Such a slab is never allocated from, and never unmapped.
 */
bool pd_slab_inherited(const struct pd_slab *slab);

/* Sets free runs aside for buffers of one size. NULL if too few lie together. */
struct pd_bin *pd_slab_add_bin(struct pd_slab *slab, size_t buffer_size);

/* The bin must have room. */
void *pd_bin_take(struct pd_bin *bin);

/* Frees a buffer. Returns the bin that it was in, or NULL if no allocated buffer starts there. */
struct pd_bin *pd_slab_give_back(struct pd_slab *slab, uintptr_t buffer);

#endif
