/* SPDX-License-Identifier: MIT */
/* The releases that the program reports itself, by pindown_invalidate() and its variants. */
#include "cache/invalidate.h"

#include <errno.h>

#include "cache/extension.h"
#include "cache/reap.h"

struct invalidation {
    struct pd_contents *contents;
    struct pd_waiter *waiter; /* or NULL */
    bool out_of_room;
};

static void visit_entries(const struct pd_contents *contents, struct pd_span span,
                          pd_node_visitor *visit, void *ctx)
{
    pd_index_find(
        &(struct pd_search){span, PD_OVERLAPS, PD_FOR_ANY, pd_owned_by(contents), visit, ctx});
}

static bool invalidate_entry(void *ctx, struct pd_node *node, union pd_state state,
                             struct pd_span span)
{
    (void)span;
    struct invalidation *const invalidation = ctx;
    pd_node_invalidate(node, state);
    if (invalidation->waiter &&
        !pd_waiter_link(invalidation->contents, invalidation->waiter, (struct pd_entry *)node))
        invalidation->out_of_room = true;
    return true;
}

/* How far the invalidated entries, or the removed arena, of a range have got. */
struct progress {
    bool unqueued; /* a hook has invalidated one first, and has not queued it yet */
    bool unpinning;
};

static bool note_progress(void *ctx, struct pd_node *node, union pd_state state,
                          struct pd_span span)
{
    (void)span;
    struct progress *const progress = ctx;
    if (state.life == PD_LOST || (state.kind == PD_KIND_ARENA && !pd_is_live(state))) {
        const enum pd_stage stage = ((const struct pd_entry *)node)->stage;
        progress->unqueued |= stage == PD_CACHED;
        progress->unpinning |= stage == PD_UNPINNING;
    }
    return true;
}

int pd_unpin_dead_in(struct pindown_cache *cache, struct pd_span span, bool wait)
{
    struct pd_contents *const contents = pd_contents(cache);
    const int error = pd_reap(cache, PD_RETRY_ONE);
    for (unsigned round = 0;; round++) {
        struct progress progress = {false, false};
        pd_lock(&contents->lock);
        visit_entries(contents, span, note_progress, &progress);
        pd_unlock(&contents->lock);
        if (progress.unqueued)
            pd_reap_unqueued(cache);
        else if (progress.unpinning && pd_has_dead(contents))
            pd_reap(cache, PD_RETRY_NONE); /* a fork handler has left it to us */
        if (!wait || !(progress.unqueued || progress.unpinning))
            return error;
        pd_back_off(round);
    }
}

static int invalidate(struct pindown_cache *cache, const void *addr, size_t len,
                      void (*unpinned)(void *ctx), void *ctx)
{
    if (!cache)
        return pindown_fail(-EINVAL, "the cache is NULL");
    const struct pd_span span = {(uintptr_t)addr, (uintptr_t)addr + len};
    if (len == 0)
        return pindown_fail(-EINVAL, "the length is 0");
    if (span.end < span.start)
        return pindown_fail(-EINVAL, "%zu bytes at %p wrap around the address space", len, addr);
    struct pd_contents *const contents = pd_contents(cache);
    if (!pd_monitor_is_attached(&contents->client)) {
        if (unpinned)
            unpinned(ctx);
        return 0;
    }

    pd_lock(&contents->lock);
    struct pd_waiter *const waiter = unpinned ? pd_waiter_new(contents) : NULL;
    struct invalidation invalidation = {contents, waiter, false};
    visit_entries(contents, span, invalidate_entry, &invalidation);
    const bool failed = unpinned && (!waiter || invalidation.out_of_room);
    struct pd_waiters due = {0};
    if (waiter) {
        waiter->unpinned = failed ? NULL : unpinned;
        waiter->ctx = ctx;
        pd_waiter_let_go(waiter, &due);
    }
    pd_unlock(&contents->lock);

    pd_waiters_call(contents, due);
    pd_unpin_dead_in(cache, span, !unpinned && !pd_inside_unpin());
    return failed ? pindown_fail(-ENOMEM, "no memory to record the callback") : 0;
}

int pindown_invalidate(struct pindown_cache *cache, const void *addr, size_t len)
{
    return invalidate(cache, addr, len, NULL, NULL);
}

int pindown_invalidate_notify(struct pindown_cache *cache, const void *addr, size_t len,
                              void (*unpinned)(void *ctx), void *ctx)
{
    if (!unpinned)
        return pindown_fail(-EINVAL, "the callback is NULL");
    return invalidate(cache, addr, len, unpinned, ctx);
}

void pindown_ref_invalidate(const struct pindown_ref *ref)
{
    struct pd_entry *const entry = pd_entry_of(ref);
    if (entry)
        pd_node_invalidate(&entry->node, pd_node_state(&entry->node));
}
