/* SPDX-License-Identifier: MIT */
/* The state of one pool, and its size classes. check.c lists the invariants. */
#ifndef PD_POOL_STATE_H
#define PD_POOL_STATE_H

#include "slab.h"

/* Sizes of buffers that share a run. A multiple of a 4 or 16 KiB page rounds up to another. */
static const uint16_t pd_class_sizes[] = {64,   128,  192,  256,  384,   512,   768,   1024, 1536,
                                          2048, 3072, 4096, 8192, 12288, 16384, 20480, 32768};
enum { PD_CLASSES = sizeof pd_class_sizes / sizeof *pd_class_sizes };

struct pindown_pool {
    pthread_mutex_t *lock;
    uint32_t access;
    bool huge;
    size_t page_size, slab_size, keep_slabs;
    /* The lock guards the rest. */
    struct pd_range_node *slabs;
    size_t buffer_count;
    /* Where there is room for another buffer. A forked child zeroes all of it. */
    struct {
        unsigned generation;                   /* of every slab in these lists */
        struct pd_pool_link *bins[PD_CLASSES]; /* bins that are partly used */
        struct pd_pool_link *slabs, *empty;    /* slabs that are partly used, and unused ones */
        size_t empty_count;
    } room;
};

/* The smallest class that holds len bytes, or PD_CLASSES if none does. */
static inline size_t pd_class_of(size_t len)
{
    size_t index = 0;
    while (index < PD_CLASSES && pd_class_sizes[index] < len)
        index++;
    return index;
}

/* A large buffer gets a slab to itself. */
static inline bool pd_pool_is_large(const struct pindown_pool *pool, size_t len)
{
    return len > pool->slab_size / 2;
}

/*
 * How many empty slabs the pool may keep. By default a pool that is in use keeps one, or a buffer
 * that comes and goes would cost a registration each time.
 */
static inline size_t pd_pool_spare_limit(const struct pindown_pool *pool)
{
    return pool->keep_slabs ? pool->keep_slabs : pool->buffer_count > 0;
}

static inline struct pd_slab *pd_slab_of(struct pd_range_node *range)
{
    return range ? (struct pd_slab *)((char *)range - offsetof(struct pd_slab, range)) : NULL;
}

#endif
