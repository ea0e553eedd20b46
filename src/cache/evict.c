/* SPDX-License-Identifier: MIT */
/* Making room, by CLOCK: the hand spares an entry once if it was hit since the last pass. */
#include <errno.h>

#include "cache/cache.h"
#include "monitor/unwatch.h"

/* A batch shares one membarrier, and is small enough not to cost hits. */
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

static bool turn_hand(struct pd_live *live, struct quota *quota)
{
    bool killed = false;
    const size_t population = live->population[PD_CLOCK];
    for (size_t step = 0; step < 2 * population && !is_met(quota); step++) {
        struct pd_entry *const entry = pd_entry_at(live->lists[PD_CLOCK]);
        live->lists[PD_CLOCK] = entry->next;
        if (pd_looks_held(entry))
            continue;
        /* On the second pass recency no longer counts: other threads could keep every bit set. */
        if (step < population && atomic_load_explicit(&entry->recent, memory_order_relaxed)) {
            atomic_store_explicit(&entry->recent, false, memory_order_relaxed);
            continue;
        }
        pd_step(PD_STEP_EVICT_CHOSEN);
        if (pd_entry_retire(entry, atomic_load(&entry->node.state), PD_EVICTED)) {
            killed = true;
            quota->entries = less(quota->entries, 1);
            quota->bytes = less(quota->bytes, pd_charge(pd_node_span(&entry->node)));
        }
    }
    return killed;
}

/* Under the lock. Returns whether it killed any. */
static bool evict(struct pd_live *live, size_t bytes, size_t count)
{
    struct quota quota = {count, bytes};
    pd_scan_gets();
    bool killed = turn_hand(live, &quota);
    if (is_met(&quota))
        return killed;
    pd_scan_puts();
    return turn_hand(live, &quota) || killed;
}

static bool evict_some(struct pd_live *live, const struct pd_shortage *shortage)
{
    size_t count = live->population[PD_CLOCK] / BATCH_SHARE;
    count = count < 1 ? 1 : count > LARGEST_BATCH ? LARGEST_BATCH : count;
    /* A device that stays full is not asked once for every entry. */
    const unsigned doublings = shortage->round / 4;
    return evict(live, shortage->bytes, count << (doublings < DOUBLINGS ? doublings : DOUBLINGS));
}

/* Under the lock: whether another thread is about to free something. */
static bool room_is_coming(const struct pd_live *live)
{
    if (live->population[PD_UNPINNING] && !pd_inside_unpin())
        return true;
    /* A hook may have killed an entry that it has yet to queue. */
    uint32_t id = live->lists[PD_CLOCK];
    for (size_t left = live->population[PD_CLOCK]; left; left--) {
        const struct pd_entry *const entry = pd_entry_at(id);
        if (!(atomic_load(&entry->node.state) & PD_NODE_LIVE) && !pd_looks_held(entry))
            return true;
        id = entry->next;
    }
    return false;
}

/* Under the lock: whether anything has been unpinned since the last look. */
static bool has_eased(const struct pd_live *live, struct pd_shortage *shortage)
{
    const bool eased = live->stats.unpins != shortage->unpins;
    shortage->unpins = live->stats.unpins;
    return eased;
}

bool pd_make_room(struct pindown_cache *cache, struct pd_shortage *shortage)
{
    struct pd_live *const live = pd_live(cache);
    const enum pd_retry retry = shortage->round++ == 0 ? PD_RETRY_ALL : PD_RETRY_NONE;
    pd_lock(&live->lock);
    /* What is dead already goes first. */
    const bool dead_waiting = atomic_load(&live->client.owner.dead) ||
                              (retry == PD_RETRY_ALL && live->population[PD_FAILED]);
    const bool killed = dead_waiting || evict_some(live, shortage);
    pd_unlock(&live->lock);
    pd_reap(cache, retry);

    pd_lock(&live->lock);
    const bool eased = has_eased(live, shortage) || killed;
    const bool coming = !eased && room_is_coming(live);
    pd_unlock(&live->lock);
    if (coming) {
        pd_back_off(shortage->round);
        pd_reap_unqueued(cache);
    }
    return eased || coming;
}

/* The other cache with the most bytes charged to the lock limit, if that is above floor. */
static uint32_t largest_other(const struct pindown_cache *cache, size_t floor)
{
    uint32_t largest = 0;
    for (uint32_t id = 0; id < pd_caches_end(); id++) {
        const struct pindown_cache *const other = pd_caches_enter(id);
        if (!other)
            continue;
        const size_t used = atomic_load(&pd_live(other)->budget_used);
        if (other != cache && used > floor) {
            floor = used;
            largest = id;
        }
        pd_caches_leave(id);
    }
    return largest;
}

/* Unless its backend allows that, the other cache unpins the victims in its own next call. */
static bool evict_from(uint32_t id, const struct pd_shortage *shortage)
{
    struct pindown_cache *const other = pd_caches_enter(id);
    if (!other)
        return false;
    struct pd_live *const live = pd_live(other);
    const bool any_thread = other->backend.flags & PINDOWN_BACKEND_ANY_THREAD;
    const size_t before = atomic_load(&live->budget_used);
    pd_lock(&live->lock);
    if (!atomic_load(&live->client.owner.dead))
        evict_some(live, shortage);
    pd_unlock(&live->lock);
    if (any_thread)
        pd_reap(other, PD_RETRY_NONE);
    const bool eased = atomic_load(&live->budget_used) < before;
    pd_caches_leave(id);
    return eased;
}

bool pd_make_shared_room(struct pindown_cache *cache, struct pd_shortage *shortage, bool fairly)
{
    const size_t own = atomic_load(&pd_live(cache)->budget_used);
    return (fairly && evict_from(largest_other(cache, own), shortage)) ||
           pd_make_room(cache, shortage) || evict_from(largest_other(cache, 0), shortage);
}

int pd_unpin_idle(struct pindown_cache *cache)
{
    struct pd_live *const live = pd_live(cache);
    pd_lock(&live->lock);
    evict(live, 0, SIZE_MAX);
    pd_unlock(&live->lock);
    pd_settle_parked(cache);
    int error = pd_reap(cache, PD_RETRY_ALL);
    /* Other threads may be ending some of what was idle. They may also go on for ever. */
    for (unsigned round = 0; round < TRIM_PATIENCE; round++) {
        pd_lock(&live->lock);
        const bool coming = room_is_coming(live);
        pd_unlock(&live->lock);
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
    const struct pd_client *const client = &pd_live(cache)->client;
    if (!atomic_load(&client->attached))
        return 0;
    const int error = pd_unpin_idle(cache);
    pd_unwatch_unused(client);
    return error;
}
