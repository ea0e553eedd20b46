/* SPDX-License-Identifier: MIT */
#include "cache/evict.h"

#include <errno.h>

#include "cache/budget.h"
#include "cache/entries.h"
#include "cache/handles.h"
#include "cache/limits.h"
#include "cache/reap.h"

/* The victims of a batch share one membarrier(). A batch is too small to lower the hit rate. */
enum { BATCH_SHARE = 128, LARGEST_BATCH = 32, DOUBLINGS = 20, TRIM_PATIENCE = 1000 };

bool pd_evict_some(struct pd_contents *contents, const struct pd_shortage *shortage)
{
    size_t count = contents->population[PD_CACHED] / BATCH_SHARE;
    count = count < 1 ? 1 : count > LARGEST_BATCH ? LARGEST_BATCH : count;
    /* Batches grow while the device stays full, so that it is not asked again after every entry. */
    const unsigned doublings = shortage->round / 4;
    count <<= doublings < DOUBLINGS ? doublings : DOUBLINGS;
    return pd_clock_evict(
        contents, (struct pd_quota){shortage->victims, count, shortage->bytes, shortage->account});
}

/* Under the lock: whether another thread is about to free something. */
static bool room_is_coming(const struct pd_contents *contents)
{
    if (contents->population[PD_UNPINNING] && !pd_inside_unpin())
        return true;
    /* A hook may have invalidated an entry, and not have queued it yet. */
    for (const struct pd_entry *entry = pd_first_cached(contents); entry;
         entry = pd_next_cached(contents, entry)) {
        if (!pd_entry_is_live(entry) && !pd_looks_held(entry))
            return true;
    }
    return false;
}

bool pd_free_some(struct pindown_cache *cache, const struct pd_shortage *shortage)
{
    struct pd_contents *const contents = pd_contents(cache);
    const enum pd_retry retry = shortage->round == 0 ? PD_RETRY_ALL : PD_RETRY_NONE;
    pd_lock(&contents->lock);
    const bool found = pd_has_dead(contents) ||
                       (retry == PD_RETRY_ALL && contents->population[PD_UNPIN_FAILED]) ||
                       (contents->population[PD_CACHED] && pd_evict_some(contents, shortage));
    pd_unlock(&contents->lock);
    if (found)
        pd_reap(cache, retry);
    return found;
}

bool pd_await_room(struct pindown_cache *cache, const struct pd_shortage *shortage)
{
    struct pd_contents *const contents = pd_contents(cache);
    pd_lock(&contents->lock);
    const bool coming = room_is_coming(contents);
    pd_unlock(&contents->lock);
    if (coming) {
        pd_back_off(shortage->round);
        pd_reap_unqueued(cache);
    }
    return coming;
}

static uint64_t unpins_of(struct pd_contents *contents)
{
    pd_lock(&contents->lock);
    const uint64_t unpins = contents->stats.unpins;
    pd_unlock(&contents->lock);
    return unpins;
}

bool pd_make_room(struct pindown_cache *cache, struct pd_shortage *shortage)
{
    const bool eased = pd_free_some(cache, shortage) || pd_await_room(cache, shortage) ||
                       unpins_of(pd_contents(cache)) != shortage->unpins;
    shortage->round++;
    return eased;
}

struct leaving {
    uint32_t account;
    bool found;
};

static bool find_leaving(void *ctx, struct pd_node *node, union pd_state state, struct pd_span span)
{
    (void)span;
    struct leaving *const leaving = ctx;
    const struct pd_entry *const entry = (const struct pd_entry *)node;
    leaving->found =
        pd_entry_account(entry) == leaving->account &&
        (entry->stage == PD_UNPINNING
             ? !pd_inside_unpin()
             : entry->stage == PD_CACHED && !pd_is_live(state) && !pd_looks_held(entry));
    return !leaving->found;
}

bool pd_make_room_in_account(struct pindown_cache *cache, struct pd_shortage *shortage)
{
    struct pd_contents *const contents = pd_contents(cache);
    struct leaving leaving = {shortage->account, false};
    pd_reap(cache, shortage->round == 0 ? PD_RETRY_ALL : PD_RETRY_NONE);
    pd_lock(&contents->lock);
    const bool eased = pd_account_bytes(contents, shortage->account) < shortage->account_bytes ||
                       pd_evict_some(contents, shortage);
    if (!eased)
        pd_index_all(pd_owned_by(contents), find_leaving, &leaving);
    pd_unlock(&contents->lock);
    if (leaving.found) {
        pd_back_off(shortage->round);
        pd_reap_unqueued(cache);
    }
    shortage->round++;
    return eased || leaving.found;
}

bool pd_evict_one(struct pindown_cache *cache)
{
    struct pd_contents *const contents = pd_contents(cache);
    pd_lock(&contents->lock);
    const bool evicted = pd_clock_evict(contents, (struct pd_quota){PD_ANY_ENTRY, .entries = 1});
    pd_unlock(&contents->lock);
    pd_reap(cache, PD_RETRY_NONE);
    return evicted;
}

int pd_unpin_idle(struct pindown_cache *cache, enum pd_victims victims)
{
    struct pd_contents *const contents = pd_contents(cache);
    pd_lock(&contents->lock);
    pd_clock_evict(contents, (struct pd_quota){victims, .entries = SIZE_MAX});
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
    if (pd_has_user_limit(cache))
        pd_budget_give_back(true);
    const int of_orphans = pd_unpin_orphans(cache);
    return error ? error : of_orphans;
}

int pindown_trim(struct pindown_cache *cache)
{
    if (!cache)
        return pindown_fail(-EINVAL, "the cache is NULL");
    const struct pd_client *const client = &pd_contents(cache)->client;
    if (!pd_monitor_is_attached(client))
        return 0;
    const int error = pd_unpin_idle(cache, PD_ANY_ENTRY);
    pd_monitor_trim(client);
    return error;
}
