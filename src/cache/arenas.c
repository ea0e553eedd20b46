/* SPDX-License-Identifier: MIT */
#include "cache/arenas.h"

#include <errno.h>

struct pd_span pd_piece_at(const struct pindown_cache *cache, struct pd_span whole, uintptr_t addr)
{
    if (pd_span_len(whole) <= cache->backend.max_len)
        return whole;
    const size_t size = pd_piece_size(cache);
    const uintptr_t base = whole.start & -pd_piece_grain(cache);
    const uintptr_t start = addr - (addr - base) % size;
    return pd_span_common(whole, pd_round_out(start, size, 0));
}

/* Under the lock: the place of the first arena that ends above the address. */
static size_t place_of(const struct pd_contents *contents, uintptr_t addr)
{
    size_t low = 0, high = atomic_load(&contents->arena_count);
    while (low < high) {
        const size_t middle = (low + high) / 2;
        if (contents->arenas[middle]->span.end <= addr)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static struct pindown_arena *at(const struct pd_contents *contents, size_t place)
{
    return place < atomic_load(&contents->arena_count) ? contents->arenas[place] : NULL;
}

static void count(const struct pindown_arena *arena, size_t change)
{
    struct pd_contents *const contents = pd_contents(arena->cache);
    atomic_fetch_add(&contents->arena_count, change);
    if (pd_span_len(arena->span) > arena->cache->backend.max_len)
        atomic_fetch_add(&contents->arenas_in_pieces, change);
}

int pd_arenas_insert(struct pindown_arena *arena)
{
    struct pd_contents *const contents = pd_contents(arena->cache);
    pd_lock(&contents->lock);
    const size_t place = place_of(contents, arena->span.start);
    const size_t before = atomic_load(&contents->arena_count);
    const struct pd_span next =
        at(contents, place) ? at(contents, place)->span : (struct pd_span){0};
    const bool overlaps = pd_span_overlaps(next, arena->span);
    if (!overlaps && before < PINDOWN_MAX_ARENAS) {
        for (size_t i = before; i > place; i--)
            contents->arenas[i] = contents->arenas[i - 1];
        contents->arenas[place] = arena;
        count(arena, 1);
    }
    pd_unlock(&contents->lock);
    if (overlaps)
        return pindown_fail(-EEXIST, "%zu bytes at %p overlap the arena of %zu bytes at %p",
                            pd_span_len(arena->span), (void *)arena->span.start, pd_span_len(next),
                            (void *)next.start);
    if (before == PINDOWN_MAX_ARENAS)
        return pindown_fail(-ENOSPC, "the cache has %d arenas, which is the limit",
                            PINDOWN_MAX_ARENAS);
    return 0;
}

bool pd_arenas_take_out(struct pindown_arena *arena)
{
    struct pd_contents *const contents = pd_contents(arena->cache);
    pd_lock(&contents->lock);
    const size_t place = place_of(contents, arena->span.start);
    const bool listed = at(contents, place) == arena;
    if (listed) {
        for (size_t i = place; at(contents, i + 1); i++)
            contents->arenas[i] = contents->arenas[i + 1];
        count(arena, SIZE_MAX);
    }
    pd_unlock(&contents->lock);
    for (unsigned round = 0; listed && atomic_load(&arena->users); round++)
        pd_back_off(round);
    return listed;
}

void pd_arenas_free(struct pindown_cache *cache)
{
    const struct pd_contents *const contents = pd_contents(cache);
    for (size_t place = 0; at(contents, place); place++)
        free(contents->arenas[place]);
}

struct pindown_arena *pd_arena_enter(const struct pindown_cache *cache,
                                     const struct pd_query *query)
{
    struct pd_contents *const contents = pd_contents(cache);
    pd_lock(&contents->lock);
    struct pindown_arena *arena = at(contents, place_of(contents, query->bytes.start));
    if (arena && pd_span_covers(arena->span, query->bytes) && !(query->granted & ~arena->granted))
        atomic_fetch_add(&arena->users, 1);
    else
        arena = NULL;
    pd_unlock(&contents->lock);
    return arena;
}

void pd_arena_leave(struct pindown_arena *arena)
{
    atomic_fetch_sub(&arena->users, 1);
}

void pd_arenas_widen(const struct pindown_cache *cache, unsigned granted, unsigned flags,
                     struct pd_span *bytes)
{
    struct pindown_arena *const arena =
        pd_arena_enter(cache, &(struct pd_query){.bytes = *bytes, .granted = granted});
    if (!arena)
        return;
    if (pd_arena_serves(arena, flags))
        *bytes = arena->span;
    pd_arena_leave(arena);
}
