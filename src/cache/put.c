/* SPDX-License-Identifier: MIT */
/* A put. That of a slot, with an entry that still lives, is one store. */
#include "cache/cache.h"

static __attribute__((noinline)) void put_slowly(struct pd_ref *ref, uint32_t id)
{
    if (!(id & PD_REF_SLOW))
        return;
    struct pd_entry *const entry = pd_ref_entry(ref, id);
    if (id & PD_REF_COUNTED) {
        pd_put_counted(entry);
        return;
    }
    atomic_store(&ref->id, PD_REF_FREE);
    pd_step(PD_STEP_PUT_CLEARED);
    if (!(atomic_load(&entry->node.state) & PD_NODE_LIVE))
        pd_settle_slot(ref, entry);
}

void pd_put_counted(struct pd_entry *entry)
{
    const bool last = atomic_fetch_sub(&entry->ref.count, 1) == 1;
    pd_step(PD_STEP_PUT_CLEARED);
    if (last && !(atomic_load(&entry->node.state) & PD_NODE_LIVE))
        pd_settle(entry);
}

__attribute__((aligned(PD_LINE))) void pindown_put(struct pindown_ref *ref)
{
    struct pd_ref *const own = (struct pd_ref *)ref;
    if (PD_UNLIKELY(!own))
        return;
    const uint32_t id = atomic_load_explicit(&own->id, memory_order_relaxed);
    /* As a signed number: slow, wiped or free, in one comparison. */
    if (PD_UNLIKELY((int32_t)id <= (int32_t)PD_REF_FREE)) {
        put_slowly(own, id);
        return;
    }
    /* Release, paired with the scan: the holder is done with the registration. */
    atomic_store_explicit(&own->id, PD_REF_FREE, memory_order_release);
    atomic_signal_fence(memory_order_seq_cst);
    pd_step(PD_STEP_PUT_CLEARED);
    struct pd_entry *const entry = pd_entry_named(id);
    if (PD_UNLIKELY(
            !(atomic_load_explicit(&entry->node.state, memory_order_relaxed) & PD_NODE_LIVE)))
        pd_settle_slot(own, entry);
}
