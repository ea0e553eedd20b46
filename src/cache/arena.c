/* SPDX-License-Identifier: MIT */
/* Adds and removes arenas. */
#include <errno.h>
#include <stdio.h>

#include "cache/arenas.h"
#include "cache/entries.h"
#include "cache/invalidate.h"
#include "cache/limits.h"
#include "cache/lookup.h"
#include "cache/reap.h"
#include "os/error.h"

static int register_pieces(const struct pindown_arena *arena, struct pd_query query)
{
    struct pindown_cache *const cache = arena->cache;
    query.shared = arena->shared;
    query.role = PD_ADDING;
    query.flags &= PINDOWN_REQUEST_DEVICE;
    for (uintptr_t at = arena->span.start; at < arena->span.end; at = query.bytes.end) {
        query.bytes = pd_piece_at(cache, arena->span, at);
        struct pindown_ref *ref = NULL;
        const int error = pd_run_query(cache, &query, &ref);
        if (error < 0)
            return error;
        pindown_put(ref);
    }
    return 0;
}

static bool retire(void *ctx, struct pd_node *node, union pd_state state, struct pd_span span)
{
    (void)ctx, (void)span;
    pd_entry_retire((struct pd_entry *)node, state, PD_EVICTED);
    return true;
}

/* The other entries inside it go too, since they may have been cached on the arena's word. */
static int withdraw(struct pindown_arena *arena)
{
    struct pindown_cache *const cache = arena->cache;
    struct pd_contents *const contents = pd_contents(cache);
    if (!pd_arenas_take_out(arena))
        return 0;
    const struct pd_span pages = pd_pages(arena->span.start, pd_span_len(arena->span));
    const struct pd_match live = pd_both(pd_owned_by(contents), PD_WHERE(life, PD_LIVE));
    pd_lock(&contents->lock);
    pd_index_find(&(struct pd_search){arena->span, PD_INSIDE, PD_FOR_GET, live, retire, NULL});
    /* Those with only local rights have been rounded out, which an arena's pieces never are. */
    pd_index_find(&(struct pd_search){pages, PD_INSIDE, PD_FOR_GET,
                                      pd_both(live, PD_WHERE(kind, PD_KIND_ENTRY)), retire, NULL});
    pd_unlock(&contents->lock);
    return pd_unpin_dead_in(cache, pages, !pd_inside_unpin());
}

static enum pindown_shared sharing_for(const struct pd_query *query)
{
    if (query->flags & PINDOWN_REQUEST_SHARED)
        return PINDOWN_SHARED_TRUST;
    return query->shared == PINDOWN_SHARED_AUTO ? PINDOWN_SHARED_CHECK : query->shared;
}

static int add(struct pindown_cache *cache, const struct pd_query *query,
               struct pindown_arena **arena)
{
    const size_t limit = pd_account_limit(
        cache, query->flags & PINDOWN_REQUEST_DEVICE ? pd_account_of(&query->answer->memory) : 0);
    if (pd_charge(query->bytes) > limit)
        return pindown_fail(-EMSGSIZE, "%zu bytes of pages are more than the cache's limit, %zu",
                            pd_charge(query->bytes), limit);
    struct pindown_arena *const added = pd_alloc(1, sizeof *added);
    if (!added)
        return pindown_fail(-ENOMEM, "no memory for an arena");
    *added = (struct pindown_arena){.cache = cache,
                                    .span = query->bytes,
                                    .access = query->access,
                                    .granted = query->granted,
                                    .shared = sharing_for(query)};
    int error = pd_arenas_insert(added);
    if (!error && (error = register_pieces(added, *query))) {
        char cause[PD_MESSAGE_SIZE]; /* an unpin could replace the message */
        snprintf(cause, sizeof cause, "%s", pindown_last_error());
        withdraw(added);
        pindown_fail(error, "cannot register the arena: %s", cause);
    }
    if (error)
        free(added);
    else
        *arena = added;
    return error;
}

int pindown_arena_add(struct pindown_cache *cache, const struct pindown_request *req,
                      struct pindown_arena **arena)
{
    if (!cache || !req || !arena)
        return pindown_fail(-EINVAL, "the cache, the request or the output for the arena is NULL");
    struct pindown_request own;
    struct pd_answer answer = {0};
    struct pd_query query;
    int error = pindown_read_struct("struct pindown_request", req, sizeof own, &own);
    if (!error && own.flags & ~(unsigned)PINDOWN_REQUEST_SHARED)
        error = pindown_fail(-EINVAL, "an arena takes no request flag but PINDOWN_REQUEST_SHARED");
    if (!error)
        error = pd_make_query(cache, &own, &answer, &query);
    if (!error)
        error = pd_prepare_host(cache, &query);
    return error ? error : add(cache, &query, arena);
}

int pindown_arena_notify(struct pindown_arena *arena,
                         void (*changed)(void *ctx, const struct pindown_ref *ref), void *ctx)
{
    if (!arena)
        return pindown_fail(-EINVAL, "the arena is NULL");
    struct pd_contents *const contents = pd_contents(arena->cache);
    pd_lock(&contents->lock);
    arena->changed = changed;
    arena->ctx = ctx;
    pd_unlock(&contents->lock);
    return 0;
}

int pindown_arena_remove(struct pindown_arena *arena)
{
    const int error = arena ? withdraw(arena) : 0;
    free(arena);
    return error;
}
