/* SPDX-License-Identifier: MIT */
#include "cache/shared_room.h"

#include "cache/budget.h"
#include "cache/caches.h"
#include "cache/reap.h"
#include "cache/scan.h"
#include "cache/threads.h"
#include "os/callbacks.h"

/* What one miss may spend on looking at other caches, and on average on looking at held entries. */
enum { FEW_CACHES = 8, FEW_ENTRIES = 64, MOST_BUDGET_ROUNDS = 32 };

/* The other caches are looked at in turn, from the one that gave room last. */
static _Thread_local uint32_t next_other PD_FAST_TLS;

/* A callback may be that very backend's, and hold the lock that its unpin needs. */
static bool may_unpin_for_others(const struct pindown_cache *cache)
{
    const uint64_t flags = pd_inside_callback() ? 0 : cache->backend.flags;
    return flags & PINDOWN_BACKEND_ANY_THREAD ||
           (flags & PINDOWN_BACKEND_PINNING_THREAD &&
            atomic_load_explicit(&pd_contents(cache)->last_pinner, memory_order_relaxed) ==
                pd_thread_serial());
}

static void reap_if_other(const void *cache, uint32_t id)
{
    struct pindown_cache *const other = pd_caches_enter(id);
    if (!other)
        return;
    if (other != cache && may_unpin_for_others(other) && pd_has_dead(pd_contents(other)))
        pd_reap(other, PD_RETRY_NONE);
    pd_caches_leave(id);
}

void pd_reap_other_caches(const struct pindown_cache *cache)
{
    if (pd_monitor_has_reported() && !pd_inside_callback())
        pd_monitor_take_reported(reap_if_other, cache);
}

/* One look at the other caches, on behalf of one that is short of room. */
struct round {
    const struct pindown_cache *cache;
    const struct pd_shortage *shortage;
    size_t idle; /* of the budget, so far */
};

static bool shares_limit(const struct pindown_cache *other, const struct round *round)
{
    const struct pd_shortage *const shortage = round->shortage;
    return (shortage->among != PD_USER_LIMITED_CACHES || pd_has_user_limit(other)) &&
           (shortage->among != PD_CACHES_OF_BACKEND ||
            other->backend.pin == round->cache->backend.pin) &&
           (shortage->victims != PD_BUDGETED_ENTRY ||
            atomic_load(&pd_contents(other)->budget_used));
}

/* Visits at most this many of the other caches that share the limit, until a visit returns true. */
static bool any_other(struct round *round, uint32_t most,
                      bool (*visit)(struct pindown_cache *other, struct round *round))
{
    const uint32_t end = pd_caches_count() > 1 ? pd_caches_end() : 0;
    bool done = false;
    /* A visit calls backends, which may use other caches, and so move the turn. */
    uint32_t id = next_other;
    for (uint32_t left = most < end ? most : end; left && !done; left--) {
        id %= end;
        struct pindown_cache *const other = pd_caches_enter(id);
        if (other) {
            done = other != round->cache && shares_limit(other, round) && visit(other, round);
            pd_caches_leave(id);
        }
        id += !done;
    }
    next_other = id;
    return done;
}

static bool reap_other(struct pindown_cache *other, struct round *round)
{
    return may_unpin_for_others(other) && pd_has_dead(pd_contents(other)) &&
           pd_free_some(other, round->shortage);
}

static bool evict_from_other(struct pindown_cache *other, struct round *round)
{
    return may_unpin_for_others(other) && pd_free_some(other, round->shortage);
}

static bool await_other(struct pindown_cache *other, struct round *round)
{
    return may_unpin_for_others(other) && pd_await_room(other, round->shortage);
}

static bool free_anywhere(struct pindown_cache *cache, struct round *round)
{
    return (round->shortage->round == 0 && any_other(round, FEW_CACHES, reap_other)) ||
           pd_free_some(cache, round->shortage) || any_other(round, UINT32_MAX, evict_from_other);
}

bool pd_make_shared_room(struct pindown_cache *cache, struct pd_shortage *shortage)
{
    struct round round = {cache, shortage, 0};
    const bool eased = free_anywhere(cache, &round) || pd_await_room(cache, shortage) ||
                       any_other(&round, UINT32_MAX, await_other) ||
                       atomic_load(pd_all_unpins()) != shortage->unpins;
    shortage->round++;
    return eased;
}

static bool evict_one_of_other(struct pindown_cache *other, struct round *round)
{
    (void)round;
    return may_unpin_for_others(other) && pd_evict_one(other);
}

bool pd_evict_one_of_backend(struct pindown_cache *cache)
{
    const struct pd_shortage shortage = {.victims = PD_ANY_ENTRY, .among = PD_CACHES_OF_BACKEND};
    return pd_evict_one(cache) ||
           any_other(&(struct round){cache, &shortage, 0}, UINT32_MAX, evict_one_of_other);
}

/* A cache whose backend cannot be called from here unpins the victims in its own next call. */
static bool evict_from_larger(struct pindown_cache *other, struct round *round)
{
    struct pd_contents *const contents = pd_contents(other);
    if (atomic_load(&contents->budget_used) < atomic_load(&pd_contents(round->cache)->budget_used))
        return false;
    if (may_unpin_for_others(other))
        return pd_free_some(other, round->shortage);
    pd_lock(&contents->lock);
    if (!pd_has_dead(contents))
        pd_evict_some(contents, round->shortage);
    pd_unlock(&contents->lock);
    return false;
}

static bool has_enough_idle(struct pindown_cache *cache, struct round *round)
{
    struct pd_contents *const contents = pd_contents(cache);
    if (cache != round->cache && !may_unpin_for_others(cache) && pd_has_dead(contents))
        return false;
    pd_lock(&contents->lock);
    round->idle += pd_clock_idle_budget(contents, round->shortage->bytes - round->idle);
    pd_unlock(&contents->lock);
    return round->idle >= round->shortage->bytes;
}

/* The get succeeds without the budget, so nothing is evicted unless that will be enough. */
static bool is_worth_evicting(struct pindown_cache *cache, const struct pd_shortage *shortage)
{
    struct pd_contents *const contents = pd_contents(cache);
    const size_t skips = atomic_load(&contents->futile_evictions);
    if (skips) {
        atomic_store(&contents->futile_evictions, skips - 1);
        return false;
    }
    for (int pass = 0; pass < 2; pass++) {
        /* The second scan is dearer. Without it, an entry that has been put can look held. */
        (pass ? pd_scan_puts : pd_scan_gets)();
        struct round round = {cache, shortage, 0};
        if (has_enough_idle(cache, &round) || any_other(&round, UINT32_MAX, has_enough_idle))
            return true;
    }
    /* That has read every entry, so leave it out for some misses. */
    pd_lock(&contents->lock);
    atomic_store(&contents->futile_evictions, contents->population[PD_CACHED] / FEW_ENTRIES);
    pd_unlock(&contents->lock);
    return false;
}

bool pd_make_budget_room(struct pindown_cache *cache, size_t entry)
{
    struct pd_shortage shortage = {.victims = PD_BUDGETED_ENTRY};
    for (bool freed = true; shortage.round < MOST_BUDGET_ROUNDS; shortage.round++) {
        const struct pd_excess excess = pd_budget_excess(cache, entry);
        if (!excess.bytes)
            return true;
        shortage.bytes = excess.bytes;
        shortage.among = excess.of_lease ? PD_USER_LIMITED_CACHES : PD_ALL_CACHES;
        if (!freed || excess.hopeless ||
            (shortage.round == 0 && !is_worth_evicting(cache, &shortage)))
            break;
        struct round round = {cache, &shortage, 0};
        freed = any_other(&round, FEW_CACHES, evict_from_larger) || free_anywhere(cache, &round);
    }
    return false;
}
