/* SPDX-License-Identifier: MIT */
/*
 * Eviction is by CLOCK: the hand spares an entry once if it was hit since the last pass. In a loop
 * that is larger than the cache, that would evict each entry just before its next use. So evicted
 * entries leave ghosts, and while most misses meet one, the rule changes. The hand then takes one
 * step for each eviction. If the entry there is in use, a newcomer that is "on trial" goes in its
 * place. So the older entries stay for as long as they are hit, and the rest take turns.
 */
#include "cache/clock.h"

#include "cache/charge.h"
#include "cache/entries.h"
#include "cache/freeable.h"
#include "cache/scan.h"

enum { LOOPING = 12, MOST_EVIDENCE = 16, PASS_EVERY = 8 };

static bool is_met(const struct pd_quota *quota)
{
    return !quota->entries && !quota->bytes;
}

static size_t less(size_t amount, size_t taken)
{
    return amount > taken ? amount - taken : 0;
}

static bool is_recent(const struct pd_entry *entry)
{
    return atomic_load_explicit(&entry->recent, memory_order_relaxed);
}

/* NULL for most entries of a large cache, for which a sample is enough. */
static struct pd_ghost *ghost_of(struct pd_clock *clock, const struct pd_entry *entry,
                                 uint32_t *tag)
{
    const struct pd_span span = pd_node_span(&entry->node);
    uint64_t hash = (span.start + 3 * span.end) * 0x9e3779b97f4a7c15U;
    hash = (hash ^ hash >> 32) * 0x9e3779b97f4a7c15U;
    *tag = (uint32_t)(hash >> 32) | 1;
    const size_t index = hash >> 32 & (((size_t)PD_GHOSTS << clock->sampling) - 1);
    return index < PD_GHOSTS ? &clock->ghosts[index] : NULL;
}

/* A ghost should last for as many evictions as there are entries. */
static void adjust_sampling(struct pd_clock *clock, size_t population)
{
    while (2 * population > (size_t)PD_GHOSTS << clock->sampling)
        clock->sampling++;
    while (clock->sampling && 8 * population < (size_t)PD_GHOSTS << clock->sampling)
        clock->sampling--;
}

static bool is_victim(const struct pd_contents *contents, const struct pd_entry *entry,
                      const struct pd_quota *quota)
{
    const enum pd_victims victims = quota->victims;
    if (pd_looks_held(entry) || (pd_is_arena(entry) && victims != PD_ARENAS_TOO))
        return false;
    if (victims == PD_BUDGETED_ENTRY)
        return pd_freeable(contents, entry);
    return victims <= PD_ARENAS_TOO || pd_entry_account(entry) == quota->account;
}

static bool retire(struct pd_contents *contents, struct pd_entry *entry, struct pd_quota *quota)
{
    pd_test_point(PD_AT_EVICT_CHOSEN);
    if (!pd_entry_retire(entry, pd_node_state(&entry->node), PD_EVICTED))
        return false;
    if (quota->victims == PD_BUDGETED_ENTRY)
        pd_retire_sharers(contents, entry);
    quota->entries = less(quota->entries, 1);
    quota->bytes = less(quota->bytes, quota->victims == PD_BUDGETED_ENTRY
                                          ? pd_footprint(entry)
                                          : pd_charge(pd_node_span(&entry->node)));
    uint32_t tag;
    struct pd_ghost *const ghost = ghost_of(&contents->clock, entry, &tag);
    contents->clock.evictions++;
    if (ghost)
        *ghost = (struct pd_ghost){tag, contents->clock.evictions};
    return true;
}

/* The oldest entry on trial, if that can be evicted. */
static struct pd_entry *next_on_trial(struct pd_contents *contents, const struct pd_quota *quota)
{
    struct pd_clock *const clock = &contents->clock;
    for (; clock->trials_ended != clock->trials_begun; clock->trials_ended++) {
        const struct pd_trial trial = clock->trials[clock->trials_ended % PD_TRIALS];
        struct pd_entry *const entry = pd_entry_at(trial.id);
        const union pd_state state = pd_node_state(&entry->node);
        if (state.generation != trial.generation || !pd_is_live(state))
            continue;
        /* A hit during the trial is often only a second use in the same lap, so few pass. */
        if ((is_recent(entry) || pd_looks_held(entry)) && ++clock->verdicts % PASS_EVERY == 0)
            continue;
        return is_victim(contents, entry, quota) ? entry : NULL;
    }
    return NULL;
}

/* Of this many entries, "devices" are on the device's list. */
static struct pd_entry *step_hand(struct pd_contents *contents, size_t population, size_t devices)
{
    const size_t turn = devices ? contents->clock.device_turn % population + devices : 0;
    contents->clock.device_turn = turn;
    uint32_t *const hand =
        turn >= population ? &contents->device_list : &contents->lists[PD_CACHED];
    struct pd_entry *const entry = pd_entry_at(*hand);
    *hand = entry->next;
    return entry;
}

static bool turn_hand(struct pd_contents *contents, struct pd_quota *quota)
{
    struct pd_clock *const clock = &contents->clock;
    const bool any = quota->victims <= PD_ARENAS_TOO, device = !any && quota->account;
    const size_t devices = any || device ? contents->device_entries : 0;
    const size_t hosts = contents->population[PD_CACHED] - contents->device_entries;
    const size_t population = devices + (device ? 0 : hosts);
    bool evicted = false;
    pd_forget_freeable(contents);
    for (size_t step = 0; step < 2 * population && !is_met(quota); step++) {
        struct pd_entry *entry = step_hand(contents, population, devices);
        if (!is_victim(contents, entry, quota))
            continue;
        /* On the second pass recency no longer counts: other threads could keep every bit set. */
        clock->crowded = step < population && is_recent(entry);
        if (clock->crowded) {
            atomic_store_explicit(&entry->recent, false, memory_order_relaxed);
            if (clock->evidence < LOOPING)
                continue;
            struct pd_entry *const newcomer = next_on_trial(contents, quota);
            entry = newcomer ? newcomer : entry;
        }
        evicted |= retire(contents, entry, quota);
    }
    return evicted;
}

bool pd_clock_evict(struct pd_contents *contents, struct pd_quota quota)
{
    adjust_sampling(&contents->clock, contents->population[PD_CACHED]);
    pd_scan_gets();
    const bool evicted = turn_hand(contents, &quota);
    if (is_met(&quota))
        return evicted;
    pd_scan_puts();
    return turn_hand(contents, &quota) || evicted;
}

size_t pd_clock_idle_budget(struct pd_contents *contents, size_t enough)
{
    size_t bytes = 0;
    pd_forget_freeable(contents);
    for (const struct pd_entry *entry = pd_first_cached(contents);
         entry && bytes < enough && !pd_is_on_device(entry);
         entry = pd_next_cached(contents, entry))
        if (!pd_looks_held(entry))
            bytes += pd_freeable(contents, entry);
    return bytes;
}

void pd_clock_admit(struct pd_contents *contents, struct pd_entry *entry)
{
    struct pd_clock *const clock = &contents->clock;
    uint32_t tag;
    const struct pd_ghost *const ghost = clock->evictions ? ghost_of(clock, entry, &tag) : NULL;
    if (ghost && ghost->tag == tag &&
        clock->evictions - ghost->eviction <= contents->population[PD_CACHED])
        clock->evidence += clock->evidence < MOST_EVIDENCE;
    else if (ghost)
        clock->evidence -= clock->evidence > 0;
    if (clock->evidence < LOOPING)
        return;
    if (clock->crowded && clock->trials_begun - clock->trials_ended < PD_TRIALS)
        clock->trials[clock->trials_begun++ % PD_TRIALS] =
            (struct pd_trial){pd_node_id(&entry->node), pd_node_state(&entry->node).generation};
    else
        pd_mark_recent(entry);
}
