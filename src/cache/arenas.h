/* SPDX-License-Identifier: MIT */
/*
 * A cache's table of arenas. An arena is only a declaration. Its registrations are entries of
 * PD_KIND_ARENA, one for each piece, which nothing evicts but which a release ends like any other.
 * Hold no lock.
 */
#ifndef PD_CACHE_ARENAS_H
#define PD_CACHE_ARENAS_H

#include "cache/query.h"

struct pindown_arena {
    struct pindown_cache *cache;
    struct pd_span span;
    unsigned access, granted;
    enum pindown_shared shared;
    _Atomic uint32_t users; /* misses that have entered it */
    /* The cache's lock guards the rest. These three are for restore.c. */
    unsigned failures, skips;
    uint64_t unpins;
    void (*changed)(void *ctx, const struct pindown_ref *ref);
    void *ctx;
};

/* Pieces end at page boundaries if they can, so that no page is pinned twice. */
static inline size_t pd_piece_grain(const struct pindown_cache *cache)
{
    const size_t page = pd_page_mask() + 1, alignment = cache->backend.alignment;
    const size_t grain = alignment > page ? alignment : page;
    return grain <= cache->backend.max_len       ? grain
           : alignment <= cache->backend.max_len ? alignment
                                                 : 1;
}

static inline size_t pd_piece_size(const struct pindown_cache *cache)
{
    return cache->backend.max_len & -pd_piece_grain(cache);
}

/* The piece of a range that has an address. */
struct pd_span pd_piece_at(const struct pindown_cache *cache, struct pd_span whole, uintptr_t addr);

int pd_arenas_insert(struct pindown_arena *arena);
/* Waits for the arena's users. False if it is not in the table, as in a forked child. */
bool pd_arenas_take_out(struct pindown_arena *arena);
/* For a cache that is closing, and has no entry left. */
void pd_arenas_free(struct pindown_cache *cache);

/* The arena that has the query's bytes and rights, or NULL. It stays until pd_arena_leave(). */
struct pindown_arena *pd_arena_enter(const struct pindown_cache *cache,
                                     const struct pd_query *query);
void pd_arena_leave(struct pindown_arena *arena);

/* Whether a get that has entered the arena may have its key. */
static inline bool pd_arena_serves(const struct pindown_arena *arena, unsigned flags)
{
    return !(flags & PINDOWN_REQUEST_EXACT) &&
           !(flags & PD_REQUEST_FOR_PEER && arena->granted & PD_REMOTE_WRITES);
}

/* Replaces the bytes by the span of the arena that serves them, if one does. */
void pd_arenas_widen(const struct pindown_cache *cache, unsigned granted, unsigned flags,
                     struct pd_span *bytes);

#endif
