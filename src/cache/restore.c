/* SPDX-License-Identifier: MIT */
#include "cache/restore.h"

#include <errno.h>

#include "cache/arenas.h"
#include "cache/miss.h"
#include "cache/warn.h"
#include "os/callbacks.h"
#include "os/maps.h"

enum { MOST_DOUBLINGS = 12 };

static void announce(const struct pindown_arena *arena, const struct pindown_ref *ref)
{
    struct pd_contents *const contents = pd_contents(arena->cache);
    pd_lock(&contents->lock);
    void (*const changed)(void *ctx, const struct pindown_ref *ref) = arena->changed;
    void *const ctx = arena->ctx;
    pd_unlock(&contents->lock);
    pd_callback_begin();
    if (changed)
        changed(ctx, ref);
    pd_callback_end();
}

static bool can_restore(const struct pindown_arena *arena, const struct pd_query *query,
                        struct pd_span piece)
{
    return query->sync == PD_SYNCED && pd_arena_serves(arena, query->flags) &&
           pd_span_covers(piece, query->bytes);
}

/*
 * A try can evict all other entries and still fail, so after each failure twice as many misses go
 * without one. But the old registration is often what was in the way, so its end is a reason to
 * try.
 */
static bool is_worth_trying(struct pindown_arena *arena)
{
    struct pd_contents *const contents = pd_contents(arena->cache);
    pd_lock(&contents->lock);
    const bool skips = arena->skips && arena->unpins == contents->arena_unpins;
    arena->skips = skips ? arena->skips - 1 : 0;
    pd_unlock(&contents->lock);
    return !skips;
}

static void note_outcome(struct pindown_arena *arena, bool failed)
{
    struct pd_contents *const contents = pd_contents(arena->cache);
    pd_lock(&contents->lock);
    arena->skips = failed ? (1U << arena->failures) - 1 : 0;
    arena->failures = failed ? arena->failures + (arena->failures < MOST_DOUBLINGS) : 0;
    arena->unpins = contents->arena_unpins;
    pd_unlock(&contents->lock);
}

/* Returns 0, PD_LOOK_AGAIN, or PD_NOT_KEPT if the get must do without the arena. */
static int restore(struct pindown_arena *arena, const struct pd_query *query,
                   struct pd_patience *patience, struct pindown_ref **ref)
{
    struct pd_query whole = *query;
    whole.bytes = pd_piece_at(arena->cache, arena->span, query->bytes.start);
    if (!can_restore(arena, query, whole.bytes) || !is_worth_trying(arena))
        return PD_NOT_KEPT;
    whole.access = arena->access;
    whole.granted = arena->granted;
    whole.flags &= PINDOWN_REQUEST_DEVICE;
    whole.shared = arena->shared;
    whole.role = PD_RESTORING;
    const int error = pd_miss(arena->cache, &whole, patience, ref);
    if (error == PD_LOOK_AGAIN)
        return error;
    /* To find a hole in the arena costs nothing. */
    if (error != -EFAULT ||
        !pd_maps_has_hole(pd_pages(whole.bytes.start, pd_span_len(whole.bytes))))
        note_outcome(arena, error);
    if (!error && !pd_node_state(&pd_entry_of(*ref)->node).uncached)
        announce(arena, *ref);
    if (error < 0)
        pd_warn(arena->cache, PD_WARN_NO_ARENA, whole.bytes);
    return error ? PD_NOT_KEPT : 0;
}

int pd_miss_near_arenas(struct pindown_cache *cache, const struct pd_query *query,
                        struct pd_patience *patience, struct pindown_ref **ref)
{
    struct pindown_arena *const arena =
        query->flags & PINDOWN_REQUEST_EXACT ? NULL : pd_arena_enter(cache, query);
    if (!arena)
        return pd_miss(cache, query, patience, ref);
    const int cancel = pd_hold_cancel();
    int error = restore(arena, query, patience, ref);
    if (error == PD_NOT_KEPT) {
        struct pd_query inside = *query;
        inside.shared = arena->shared;
        inside.role = PD_IN_ARENA;
        error = pd_miss(cache, &inside, patience, ref);
    }
    pd_arena_leave(arena);
    pd_allow_cancel(cancel);
    return error;
}
