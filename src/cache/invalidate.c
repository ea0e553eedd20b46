/* SPDX-License-Identifier: MIT */
/* The program's own invalidations, and telling it when they have taken effect. */
#include <errno.h>

#include "cache/cache.h"

struct invalidation {
    struct pd_live *live;
    struct pd_note *waiter; /* or NULL */
    bool out_of_notes;
};

static struct pd_note *note_at(uint32_t id)
{
    return (struct pd_note *)pd_node_at(id);
}

static uint32_t untie(struct pd_note *waiter, uint32_t due)
{
    if (--waiter->value)
        return due;
    waiter->next = due;
    return pd_node_id(&waiter->node);
}

uint32_t pd_annex_free(struct pd_live *live, struct pd_note *annex, uint32_t due)
{
    for (uint32_t id = annex->next; id;) {
        struct pd_note *const tie = note_at(id);
        id = tie->next;
        due = untie(note_at(tie->value), due);
        pd_node_give(&live->free_notes, &tie->node);
    }
    pd_node_give(&live->free_notes, &annex->node);
    return due;
}

void pd_notify(struct pd_live *live, uint32_t due)
{
    while (due) {
        struct pd_note *const waiter = note_at(due);
        due = waiter->next;
        if (waiter->unpinned)
            waiter->unpinned(waiter->ctx);
        pd_lock(&live->lock);
        pd_node_give(&live->free_notes, &waiter->node);
        pd_unlock(&live->lock);
    }
}

static bool tie(struct pd_live *live, struct pd_entry *entry, struct pd_note *waiter)
{
    struct pd_note *const annex = pd_annex_make(live, entry);
    struct pd_note *const added = annex ? pd_note_new(live) : NULL;
    if (!added)
        return false;
    added->value = pd_node_id(&waiter->node);
    added->next = annex->next;
    annex->next = pd_node_id(&added->node);
    waiter->value++;
    return true;
}

static bool invalidate_entry(void *ctx, struct pd_node *node, uint64_t state, struct pd_span span)
{
    (void)span;
    struct invalidation *const invalidation = ctx;
    if (!pd_owns(invalidation->live, state))
        return true;
    pd_node_kill(node, state, PD_NODE_LOST);
    if (invalidation->waiter &&
        !tie(invalidation->live, (struct pd_entry *)node, invalidation->waiter))
        invalidation->out_of_notes = true;
    return true;
}

/* Where the entries are that were killed. */
struct endings {
    const struct pd_live *live;
    bool unqueued; /* still in the clock, since a hook came first */
    bool unpinning;
};

static bool note_ending(void *ctx, struct pd_node *node, uint64_t state, struct pd_span span)
{
    (void)span;
    struct endings *const endings = ctx;
    if (pd_owns(endings->live, state) && state & PD_NODE_LOST) {
        const enum pd_place place = ((const struct pd_entry *)node)->place;
        endings->unqueued |= place == PD_CLOCK;
        endings->unpinning |= place == PD_UNPINNING;
    }
    return true;
}

/* Unpins the idle entries that were killed. It can wait for those that other threads took first. */
static void see_unpinned(struct pindown_cache *cache, struct pd_span span, bool wait)
{
    struct pd_live *const live = pd_live(cache);
    pd_reap(cache, PD_RETRY_ONE);
    for (unsigned round = 0;; round++) {
        struct endings endings = {live, false, false};
        pd_lock(&live->lock);
        pd_index_overlaps(span, note_ending, &endings);
        pd_unlock(&live->lock);
        if (endings.unqueued)
            pd_reap_unqueued(cache);
        if (!wait || !(endings.unqueued || endings.unpinning))
            break;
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
    struct pd_live *const live = pd_live(cache);
    if (!atomic_load(&live->client.attached)) {
        if (unpinned)
            unpinned(ctx);
        return 0;
    }

    pd_lock(&live->lock);
    struct invalidation invalidation = {live, unpinned ? pd_note_new(live) : NULL, false};
    struct pd_note *const waiter = invalidation.waiter;
    if (waiter)
        waiter->value = 1; /* for this call, so that a range with no entry is due too */
    pd_index_overlaps(span, invalidate_entry, &invalidation);
    const bool failed = unpinned && (!waiter || invalidation.out_of_notes);
    if (waiter) {
        waiter->unpinned = failed ? NULL : unpinned;
        waiter->ctx = ctx;
    }
    const uint32_t due = waiter ? untie(waiter, 0) : 0;
    pd_unlock(&live->lock);

    pd_notify(live, due);
    see_unpinned(cache, span, !unpinned && !pd_inside_unpin());
    return failed ? pindown_fail(-ENOMEM, "no memory to note the callback") : 0;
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
