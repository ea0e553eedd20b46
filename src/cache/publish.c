/* SPDX-License-Identifier: MIT */
#include "cache/publish.h"

#include "cache/budget.h"
#include "cache/charge.h"
#include "cache/device_hints.h"
#include "cache/entries.h"
#include "cache/overlaps.h"
#include "cache/reap.h"
#include "cache/shared_room.h"
#include "cache/show.h"
#include "cache/threads.h"

/* Under the lock. */
static void retire_replaced(const struct pd_plan *plan)
{
    for (unsigned i = 0; i < plan->replaced_count; i++)
        pd_entry_retire(plan->replaced[i].entry, plan->replaced[i].state, PD_MERGED);
}

/* Under the lock. Once huge pages have turned up, the entries that nobody has measured must go. */
static void review_assumptions(const struct pd_miss *miss)
{
    struct pd_contents *const contents = pd_contents(miss->cache);
    miss->entry->assumed_small = miss->metering == PD_METER_ASSUME_SMALL;
    if (contents->has_assumed_small && pd_meter_has_seen_huge()) {
        contents->has_assumed_small = false;
        for (struct pd_entry *entry = pd_first_cached(contents); entry;
             entry = pd_next_cached(contents, entry))
            if (entry->assumed_small)
                pd_entry_retire(entry, pd_node_state(&entry->node), PD_EVICTED);
    }
    contents->has_assumed_small |= miss->entry->assumed_small;
}

/*
 * Under the lock, which it may drop. It comes after the pin, since only then is the charge known,
 * and so that a range which cannot be pinned evicts nothing.
 */
static void charge_budget(struct pd_miss *miss)
{
    struct pd_contents *const contents = pd_contents(miss->cache);
    bool fits = pd_charge_entry(miss->cache, miss->entry, miss->cost);
    if (fits && pd_budget() != SIZE_MAX) {
        const size_t footprint = pd_footprint(miss->entry);
        review_assumptions(miss);
        retire_replaced(miss->plan); /* so that they are the first to make room */
        pd_unlock(&contents->lock);
        fits = pd_make_budget_room(miss->cache, footprint);
        pd_lock(&contents->lock);
    }
    if (!fits)
        pd_refuse_caching(miss, PINDOWN_UNCACHED_LOCK_LIMIT);
}

/* Under the lock. Returns whether other entries have been published since this get's lookup. */
static bool refuse_if_duplicate(struct pd_miss *miss)
{
    const struct pd_contents *const contents = pd_contents(miss->cache);
    if (atomic_load(&contents->publications) == miss->patience->publications)
        return false;
    if (miss->uncached == PD_CACHEABLE && pd_is_duplicate(contents, miss->entry, miss->query))
        pd_refuse_caching(miss, PINDOWN_UNCACHED_RACE);
    return true;
}

/* Under the lock. */
static void count_miss(struct pd_contents *contents, const struct pd_miss *miss)
{
    contents->stats.misses += miss->query->role != PD_ADDING;
    contents->stats.pins++;
    if (miss->cache->backend.flags & PINDOWN_BACKEND_PINNING_THREAD)
        atomic_store_explicit(&contents->last_pinner, pd_thread_serial(), memory_order_relaxed);
    contents->stats.bytes_registered += miss->charge;
    if (miss->uncached != PD_CACHEABLE)
        contents->stats.uncached[miss->uncached]++;
    if (pd_is_for_arena(miss->query))
        return;
    const size_t credit = atomic_load_explicit(&contents->merge_credit, memory_order_relaxed) +
                          PD_CREDIT_PER_BYTE * pd_charge(miss->query->bytes);
    atomic_store_explicit(&contents->merge_credit,
                          credit > miss->plan->credit ? credit - miss->plan->credit : 0,
                          memory_order_relaxed);
}

/* Under the lock. */
static void replace_entries(const struct pd_miss *miss, bool overtaken)
{
    struct pd_contents *const contents = pd_contents(miss->cache);
    retire_replaced(miss->plan);
    if (overtaken || pd_is_for_arena(miss->query))
        pd_retire_duplicates(contents, miss->entry);
    if ((overtaken || !miss->plan->alone || miss->found.validation >= PD_FIRST_VALIDATOR) &&
        !pd_is_for_arena(miss->query))
        pd_thin_overlaps(contents, miss->entry);
    /*
     * Release, paired with pd_before_lookup(): a lookup that sees the count finds the entry live.
     */
    atomic_store_explicit(&contents->publications, atomic_load(&contents->publications) + 1,
                          memory_order_release);
    pd_clock_admit(contents, miss->entry);
}

void pd_publish(struct pd_miss *miss)
{
    struct pd_contents *const contents = pd_contents(miss->cache);
    struct pd_entry *const entry = miss->entry;
    pd_lock(&contents->lock);
    refuse_if_duplicate(miss);
    if (pd_is_for_budget(miss))
        charge_budget(miss);
    const bool overtaken = refuse_if_duplicate(miss);
    if (miss->uncached != PD_CACHEABLE)
        pd_test_point(PD_AT_MISS_CHECKED);
    else if (!pd_monitor_publish(&entry->node, miss->found, PD_LIVE))
        pd_refuse_caching(miss, PINDOWN_UNCACHED_RACE);
    const bool cached = miss->uncached == PD_CACHEABLE;
    if (!cached) {
        pd_refund_entry(miss->cache, entry);
        miss->found.uncached = true;
        pd_node_annotate(&entry->node, miss->found);
    }
    pd_entry_move(contents, entry, cached ? PD_CACHED : PD_AWAITING_PUT);
    if (cached)
        replace_entries(miss, overtaken);
    count_miss(contents, miss);
    pd_show_counts(miss->cache);
    pd_end_leading(contents, entry);
    pd_unlock(&contents->lock);

    if (cached && miss->plan->pieces)
        pd_device_hints_set(miss->cache, miss->query, entry);
    else if (cached)
        pd_hints_set(miss->cache, miss->query, entry, false);
    if (cached && pd_is_for_arena(miss->query) && !miss->plan->pieces)
        pd_fine_hints_cover(miss->cache, entry);
    if (pd_has_dead(contents))
        pd_reap(miss->cache, PD_RETRY_NONE);
}
