/* SPDX-License-Identifier: MIT */
/* The invariants of entries and caches, and those that relate entries to the threads' slots. */
#include "cache/invariants.h"

#include "cache/budget.h"
#include "cache/caches.h"
#include "cache/charge.h"
#include "cache/entries.h"
#include "cache/limits.h"
#include "cache/scan.h"
#include "cache/threads.h"

#ifdef PINDOWN_TEST_POINTS
static bool is_entry(union pd_state state)
{
    return state.life != PD_FREE && pd_is_entry(state);
}

static const char *check_block(const struct pd_block *block)
{
    for (const struct pd_ref *slot = block->slots; slot < block->slots + PD_SLOTS; slot++) {
        if (pd_slot_is_free(slot))
            continue;
        const struct pd_entry *const entry = pd_ref_entry(slot, slot->id);
        PD_INVARIANT(pd_node_id(&entry->node) < pd_node_count() &&
                         is_entry(pd_node_state(&entry->node)) &&
                         (entry->stage == PD_CACHED || entry->stage == PD_AWAITING_PUT) &&
                         slot->visible.handle == entry->ref.visible.handle,
                     "a slot that is taken names a pinned entry, and has its handle");
    }
    return pd_scan_check(block);
}

/* To compare the counts with the slots needs no memory: take each slot out, and put it back. */
static void add_to_counts(const struct pd_block *block, uint32_t change)
{
    for (const struct pd_ref *slot = block->slots; slot < block->slots + PD_SLOTS; slot++)
        if (slot->scanned_id != PD_REF_FREE)
            pd_ref_entry(slot, slot->scanned_id)->in_slots += change;
}

static const char *take_out_of_counts(const struct pd_block *block)
{
    add_to_counts(block, -1U);
    return NULL;
}

static const char *put_back_in_counts(const struct pd_block *block)
{
    add_to_counts(block, 1);
    return NULL;
}

static const char *each_block(const char *(*check)(const struct pd_block *block))
{
    for (const struct pd_thread *thread = pd_threads_all(); thread; thread = thread->next)
        PD_CHECK(pd_ring_check(&thread->ring, check));
    return NULL;
}

static const char *check_slots(void)
{
    PD_CHECK(each_block(check_block));
    bool left_over = false;
    each_block(take_out_of_counts);
    for (uint32_t id = 0; id < pd_node_count(); id++)
        left_over |= is_entry(pd_node_state(pd_node_at(id))) && pd_entry_at(id)->in_slots;
    each_block(put_back_in_counts);
    PD_INVARIANT(!left_over, "an entry counts the slots in which scans have seen it");
    return NULL;
}

static bool is_queued(const struct pd_contents *contents, const struct pd_entry *entry)
{
    uint32_t id = contents->client.owner.dead;
    while (id && id != pd_node_id(&entry->node))
        id = pd_node_at(id)->link;
    return id;
}

static const char *check_entry(const struct pd_contents *contents, const struct pd_entry *entry)
{
    const union pd_state state = pd_node_state(&entry->node);
    PD_INVARIANT(is_entry(state) && pd_owns(contents, state), "a cache lists only its own entries");
    PD_INVARIANT(entry->stage == PD_CACHED || !pd_is_live(state), "only a cached entry is live");
    PD_INVARIANT(!state.uncached || (entry->stage != PD_CACHED && !entry->budgeted),
                 "an uncached entry is not in the clock or the budget");
    PD_INVARIANT(state.kind != PD_KIND_ARENA || !entry->budgeted, "an arena is not in the budget");
    /* If either of these two fails, nothing will ever unpin the entry. */
    PD_INVARIANT(entry->stage != PD_CACHED || pd_is_live(state) || is_queued(contents, entry),
                 "a cached entry is live, or else queued for its cache");
    PD_INVARIANT(entry->stage != PD_AWAITING_PUT || pd_looks_held(entry) ||
                     pd_monitor_demands_fences() /* see pd_reap_missed_puts() */,
                 "an entry that awaits a put is held");

    const struct pd_extension *const extension = pd_extension(entry);
    PD_INVARIANT(extension || !pd_needs_validator(state) || !state.validation,
                 "an entry that needs a validator has an identity");
    for (uint32_t id = extension ? extension->links : 0; id;) {
        const struct pd_waiter_link *const link = (const struct pd_waiter_link *)pd_node_at(id);
        PD_INVARIANT(((const struct pd_waiter *)pd_node_at(link->waiter))->holds,
                     "a waiter is not due while an entry is linked to it");
        id = link->next;
    }
    return NULL;
}

struct totals {
    size_t entries, bytes, device_bytes;
    size_t budgeted, at_most_budgeted; /* these differ where entries can share a huge page */
};

static void add_entry(struct totals *totals, const struct pd_entry *entry)
{
    totals->entries++;
    totals->bytes += pd_charge(pd_node_span(&entry->node));
    totals->device_bytes += pd_is_on_device(entry) ? pd_charge(pd_node_span(&entry->node)) : 0;
    if (!entry->budgeted)
        return;
    totals->budgeted += entry->charged_apart ? pd_extension(entry)->charge : pd_footprint(entry);
    totals->at_most_budgeted += pd_footprint(entry);
}

static const char *check_list(const struct pd_contents *contents, enum pd_stage stage, bool device,
                              struct totals *totals)
{
    const uint32_t first = device ? contents->device_list : contents->lists[stage];
    const size_t elsewhere = stage == PD_CACHED ? contents->device_entries : 0;
    const size_t length =
        device ? contents->device_entries : contents->population[stage] - elsewhere;
    PD_INVARIANT(!first == !length, "a list is as long as its stage's population");
    uint32_t id = first;
    for (size_t left = length; left; left--) {
        const struct pd_entry *const entry = pd_entry_at(id);
        PD_INVARIANT(entry->stage == stage &&
                         (stage != PD_CACHED || pd_is_on_device(entry) == device),
                     "an entry is on the list of its stage");
        PD_INVARIANT(entry->next < pd_node_count() && pd_entry_at(entry->next)->prev == id,
                     "a list is linked both ways");
        PD_CHECK(check_entry(contents, entry));
        add_entry(totals, entry);
        id = entry->next;
        PD_INVARIANT((id == first) == (left == 1), "a list is as long as its stage's population");
    }
    return NULL;
}

static const char *check_cache(const struct pindown_cache *cache, struct totals *all)
{
    const struct pd_contents *const contents = pd_contents(cache);
    const size_t *const population = contents->population;
    struct totals own = {0};
    for (uint32_t id = contents->client.owner.dead; id; id = pd_node_at(id)->link)
        if (pd_entry_at(id)->stage == PD_UNPINNING)
            add_entry(&own, pd_entry_at(id));
    PD_INVARIANT(
        !population[PD_PINNING] && !population[PD_AWAITING_SCAN] &&
            population[PD_UNPINNING] == own.entries,
        "at rest, no entry is being pinned or scanned for, and only a fork's are unpinned");
    PD_INVARIANT(!contents->leaders && !contents->followers, "at rest, no miss leads or waits");
    for (enum pd_stage stage = 0; stage < PD_STAGES; stage++)
        if (pd_stage_has_list(stage))
            PD_CHECK(check_list(contents, stage, false, &own));
    PD_CHECK(check_list(contents, PD_CACHED, true, &own));
    PD_INVARIANT(!contents->sweep || pd_entry_at(contents->sweep)->stage == PD_CACHED,
                 "the sweep stands on a cached entry");

    const struct pindown_stats *const stats = &contents->stats;
    PD_INVARIANT(stats->regions == own.entries && stats->pins - stats->unpins == own.entries &&
                     stats->bytes_pinned == own.bytes,
                 "the statistics count the entries and their bytes");
    size_t in_accounts = 0;
    for (uint32_t account = 0; account < PD_ACCOUNTS; account++) {
        in_accounts += contents->device_bytes[account];
        PD_INVARIANT(pd_account_bytes(contents, account) <= pd_account_limit(cache, account),
                     "the host and each device are within their limits");
    }
    PD_INVARIANT(stats->device_bytes_pinned == own.device_bytes && in_accounts == own.device_bytes,
                 "the accounts count the bytes of the devices' entries");
    PD_INVARIANT(own.entries <= cache->options.max_regions && own.bytes <= cache->options.max_bytes,
                 "a cache is within its limits");
    PD_INVARIANT(contents->budget_used >= own.budgeted &&
                     contents->budget_used <= own.at_most_budgeted,
                 "a cache's part of the budget is the sum of its entries' charges");
    all->entries += own.entries;
    all->budgeted += contents->budget_used;
    return NULL;
}

const char *pd_check_invariants(void)
{
    PD_CHECK(pd_monitor_check());
    struct totals all = {0};
    for (uint32_t owner = 0; owner < pd_caches_end(); owner++) {
        const struct pindown_cache *const cache = pd_caches_enter(owner);
        if (!cache)
            continue;
        const char *const broken = check_cache(cache, &all);
        pd_caches_leave(owner);
        PD_CHECK(broken);
    }
    PD_INVARIANT(*pd_budget_used() == all.budgeted, "the budget in use is the sum of the caches'");
    for (uint32_t id = 0; id < pd_node_count(); id++)
        all.entries -= is_entry(pd_node_state(pd_node_at(id)));
    PD_INVARIANT(all.entries == 0, "each entry in the index is on a list of its cache");
    return check_slots();
}
#endif
