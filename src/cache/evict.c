/* SPDX-License-Identifier: MIT */
/* Eviction is by CLOCK: the hand spares an entry once if it was hit since the last pass. */
#include "cache/evict.h"

#include <errno.h>

#include "cache/caches.h"
#include "cache/entries.h"
#include "cache/reap.h"
#include "cache/scan.h"

/* The victims of a batch share one membarrier(). A batch is too small to lower the hit rate. */
enum { BATCH_SHARE = 128, LARGEST_BATCH = 32, DOUBLINGS = 20, TRIM_PATIENCE = 1000 };

/* What an eviction has still to free. */
struct quota {
    size_t entries, bytes;
};

static bool is_met(const struct quota *quota)
{
    return !quota->entries && !quota->bytes;
}

static size_t less(size_t amount, size_t taken)
{
    return amount > taken ? amount - taken : 0;
}

static bool turn_hand(struct pd_contents *contents, struct quota *quota)
{
    bool evicted = false;
    const size_t population = contents->population[PD_CACHED];
    for (size_t step = 0; step < 2 * population && !is_met(quota); step++) {
        struct pd_entry *const entry = pd_entry_at(contents->lists[PD_CACHED]);
        contents->lists[PD_CACHED] = entry->next;
        if (pd_looks_held(entry))
            continue;
        /* On the second pass recency no longer counts: other threads could keep every bit set. */
        if (step < population && atomic_load_explicit(&entry->recent, memory_order_relaxed)) {
            atomic_store_explicit(&entry->recent, false, memory_order_relaxed);
            continue;
        }
        pd_test_point(PD_AT_EVICT_CHOSEN);
        if (pd_entry_retire(entry, pd_node_state(&entry->node), PD_EVICTED)) {
            evicted = true;
            quota->entries = less(quota->entries, 1);
            quota->bytes = less(quota->bytes, pd_charge(pd_node_span(&entry->node)));
        }
    }
    return evicted;
}

/* Under the lock. Returns whether it evicted any. */
static bool evict(struct pd_contents *contents, size_t bytes, size_t count)
{
    struct quota quota = {count, bytes};
    pd_scan_gets();
    bool evicted = turn_hand(contents, &quota);
    if (is_met(&quota))
        return evicted;
    pd_scan_puts();
    return turn_hand(contents, &quota) || evicted;
}

static bool evict_some(struct pd_contents *contents, const struct pd_shortage *shortage)
{
    size_t count = contents->population[PD_CACHED] / BATCH_SHARE;
    count = count < 1 ? 1 : count > LARGEST_BATCH ? LARGEST_BATCH : count;
    /* Batches grow while the device stays full, so that it is not asked again after every entry. */
    const unsigned doublings = shortage->round / 4;
    return evict(contents, shortage->bytes,
                 count << (doublings < DOUBLINGS ? doublings : DOUBLINGS));
}

/* Under the lock: whether another thread is about to free something. */
static bool room_is_coming(const struct pd_contents *contents)
{
    if (contents->population[PD_UNPINNING] && !pd_inside_unpin())
        return true;
    /* A hook may have invalidated an entry, and not have queued it yet. */
    uint32_t id = contents->lists[PD_CACHED];
    for (size_t left = contents->population[PD_CACHED]; left; left--) {
        const struct pd_entry *const entry = pd_entry_at(id);
        if (!pd_entry_is_live(entry) && !pd_looks_held(entry))
            return true;
        id = entry->next;
    }
    return false;
}

/* Under the lock: whether anything has been unpinned since the last look. */
static bool has_eased(const struct pd_contents *contents, struct pd_shortage *shortage)
{
    const bool eased = contents->stats.unpins != shortage->unpins;
    shortage->unpins = contents->stats.unpins;
    return eased;
}

bool pd_make_room(struct pindown_cache *cache, struct pd_shortage *shortage)
{
    struct pd_contents *const contents = pd_contents(cache);
    const enum pd_retry retry = shortage->round++ == 0 ? PD_RETRY_ALL : PD_RETRY_NONE;
    pd_lock(&contents->lock);
    /* Entries that are dead already are unpinned before any live one is evicted. */
    const bool dead_waiting =
        pd_has_dead(contents) || (retry == PD_RETRY_ALL && contents->population[PD_UNPIN_FAILED]);
    const bool evicted = dead_waiting || evict_some(contents, shortage);
    pd_unlock(&contents->lock);
    pd_reap(cache, retry);

    pd_lock(&contents->lock);
    const bool eased = has_eased(contents, shortage) || evicted;
    const bool coming = !eased && room_is_coming(contents);
    pd_unlock(&contents->lock);
    if (coming) {
        pd_back_off(shortage->round);
        pd_reap_unqueued(cache);
    }
    return eased || coming;
}

/* The id of the other cache that has most of the budget, if that is above floor; else 0. */
static uint32_t largest_other(const struct pindown_cache *cache, size_t floor)
{
    uint32_t largest = 0;
    for (uint32_t id = 0; id < pd_caches_end(); id++) {
        const struct pindown_cache *const other = pd_caches_enter(id);
        if (!other)
            continue;
        const size_t used = atomic_load(&pd_contents(other)->budget_used);
        if (other != cache && used > floor) {
            floor = used;
            largest = id;
        }
        pd_caches_leave(id);
    }
    return largest;
}

/* Unless any thread may call its backend, the other cache unpins the victims in its next call. */
static bool evict_from(uint32_t id, const struct pd_shortage *shortage)
{
    struct pindown_cache *const other = pd_caches_enter(id);
    if (!other)
        return false;
    struct pd_contents *const contents = pd_contents(other);
    const bool any_thread = other->backend.flags & PINDOWN_BACKEND_ANY_THREAD;
    const size_t before = atomic_load(&contents->budget_used);
    pd_lock(&contents->lock);
    if (!pd_has_dead(contents))
        evict_some(contents, shortage);
    pd_unlock(&contents->lock);
    if (any_thread)
        pd_reap(other, PD_RETRY_NONE);
    const bool eased = atomic_load(&contents->budget_used) < before;
    pd_caches_leave(id);
    return eased;
}

bool pd_make_shared_room(struct pindown_cache *cache, struct pd_shortage *shortage, bool fairly)
{
    const size_t own = atomic_load(&pd_contents(cache)->budget_used);
    return (fairly && evict_from(largest_other(cache, own), shortage)) ||
           pd_make_room(cache, shortage) || evict_from(largest_other(cache, 0), shortage);
}

int pd_unpin_idle(struct pindown_cache *cache)
{
    struct pd_contents *const contents = pd_contents(cache);
    pd_lock(&contents->lock);
    evict(contents, 0, SIZE_MAX);
    pd_unlock(&contents->lock);
    pd_reap_missed_puts(cache);
    int error = pd_reap(cache, PD_RETRY_ALL);
    /* Other threads may be unpinning idle entries, and may go on for ever, so bound the wait. */
    for (unsigned round = 0; round < TRIM_PATIENCE; round++) {
        pd_lock(&contents->lock);
        const bool coming = room_is_coming(contents);
        pd_unlock(&contents->lock);
        if (!coming)
            break;
        pd_back_off(round);
        const int later = pd_reap_unqueued(cache);
        error = error ? error : later;
    }
    return error;
}

int pindown_trim(struct pindown_cache *cache)
{
    if (!cache)
        return pindown_fail(-EINVAL, "the cache is NULL");
    const struct pd_client *const client = &pd_contents(cache)->client;
    if (!pd_monitor_is_attached(client))
        return 0;
    const int error = pd_unpin_idle(cache);
    pd_monitor_trim(client);
    return error;
}
