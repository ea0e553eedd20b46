/* SPDX-License-Identifier: MIT */
/* Puts a reference. If it is a slot, and its entry is still live, that takes one store. */
#include "cache/put.h"

#include "cache/reap.h"

static __attribute__((noinline)) void put_slowly(struct pd_ref *ref, uint32_t id)
{
    if (!(id & PD_REF_SLOW))
        return;
    struct pd_entry *const entry = pd_ref_entry(ref, id);
    if (id & PD_REF_COUNTED) {
        if (pd_node_state(&entry->node).uncached)
            pd_reap_uncached(entry);
        else
            pd_put_counted(entry);
        return;
    }
    atomic_store(&ref->id, PD_REF_FREE);
    pd_test_point(PD_AT_PUT_CLEARED);
    if (!pd_entry_is_live(entry))
        pd_reap_after_slot_put(ref, entry);
}

void pd_put_counted(struct pd_entry *entry)
{
    const bool last = atomic_fetch_sub(&entry->ref.count, 1) == 1;
    pd_test_point(PD_AT_PUT_CLEARED);
    if (last && !pd_entry_is_live(entry))
        pd_reap_after_put(entry);
}

static inline __attribute__((always_inline)) void put(struct pindown_ref *ref)
{
    struct pd_ref *const own = (struct pd_ref *)ref;
    if (PD_UNLIKELY(!own))
        return;
    const uint32_t id = atomic_load_explicit(&own->id, memory_order_relaxed);
    /* As a signed number, one comparison finds an id that is slow, wiped or free. */
    if (PD_UNLIKELY((int32_t)id <= (int32_t)PD_REF_FREE)) {
        put_slowly(own, id);
        return;
    }
    /* Release, paired with the scan's load: we are done with the registration before it goes. */
    atomic_store_explicit(&own->id, PD_REF_FREE, memory_order_release);
    atomic_signal_fence(memory_order_seq_cst);
    pd_test_point(PD_AT_PUT_CLEARED);
    struct pd_entry *const entry = pd_entry_named(id);
    if (PD_UNLIKELY(!pd_is_live(pd_node_state_explicit(&entry->node, memory_order_relaxed))))
        pd_reap_after_slot_put(own, entry);
}

__attribute__((aligned(PD_LINE))) void pindown_put(struct pindown_ref *ref)
{
    put(ref);
}

void pindown_put_list(const struct pindown_piece *pieces, size_t count)
{
    for (size_t i = 0; pieces && i < count; i++)
        put(pieces[i].ref);
}
