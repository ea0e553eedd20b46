/* SPDX-License-Identifier: MIT */
/* The steps by which a fast hit takes a reference: the get's half of the protocol in refs.h. */
#ifndef PD_CACHE_TAKE_H
#define PD_CACHE_TAKE_H

#include "cache/hints.h"
#include "cache/threads.h"

/* The cursor stays on the slot that it gave last, which is often free again. */
static PD_INLINE bool pd_find_slot(struct pd_ref **slot)
{
    *slot = pd_self.cursor;
    if (PD_UNLIKELY(!pd_slot_is_free(*slot))) {
        if (PD_UNLIKELY(!pd_slot_is_free(++*slot)))
            return false;
        pd_self.cursor = *slot;
    }
    return true;
}

/* False if the entry has changed since it was found. The slot must be put all the same. */
static PD_INLINE bool pd_take_slot(struct pd_ref *slot, struct pd_found found)
{
    pd_test_point(PD_AT_HIT_FOUND);
    atomic_store_explicit(&slot->id, found.name, memory_order_relaxed);
    atomic_signal_fence(memory_order_seq_cst);
    pd_test_point(PD_AT_HIT_HELD);
    return !PD_UNLIKELY(pd_node_state_explicit(&found.entry->node, memory_order_acquire).word !=
                        found.state.word) ||
           pd_mutated(PD_MUTATION_NO_HIT_RECHECK);
}

/* This thread's count of fast hits on the cache. The thread must have had a slot. */
static PD_INLINE _Atomic uint64_t *pd_own_hits(const struct pindown_cache *cache)
{
    return pd_self.hits + pd_contents(cache)->client.owner.id;
}

static PD_INLINE void pd_finish_hit(const struct pindown_cache *cache, struct pd_ref *slot,
                                    struct pd_entry *entry, struct pindown_ref **ref)
{
    slot->visible.handle = entry->ref.visible.handle;
    *ref = &slot->visible;
    _Atomic uint64_t *const hits = pd_own_hits(cache);
    atomic_store_explicit(hits, atomic_load_explicit(hits, memory_order_relaxed) + 1,
                          memory_order_relaxed);
    pd_mark_recent(entry);
}

#endif
