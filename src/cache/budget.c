/* SPDX-License-Identifier: MIT */
#include "cache/budget.h"

#include "os/lease.h"
#include "os/process.h"

enum { REVIEW_MS = 50 };
/*
 * A lease changes by system calls, so it grows in steps, and may keep some bytes that are unused.
 */
enum { STEPS = 64 };

struct budget {
    _Atomic size_t size;
    _Atomic int64_t next_review;
    _Alignas(PD_LINE) _Atomic size_t used, used_of_lease;
    /* This lock guards the lease, and the stores to the rest. Nothing is taken under it. */
    _Alignas(PD_LINE) struct pd_lock lock;
    _Atomic size_t leased;
    _Atomic size_t share;   /* the most that may be leased until the next review */
    _Atomic bool has_share; /* and it has been worked out since the last one */
};
static PD_WIPED(the_budget, struct budget);

static struct budget *budget(void)
{
    return pd_wiped(&the_budget);
}

_Atomic size_t *pd_budget_used(void)
{
    return &budget()->used;
}

size_t pd_budget(void)
{
    return atomic_load(&budget()->size);
}

void pd_budget_review(bool now)
{
    struct budget *const own = budget();
    const int64_t time = pd_coarse_ms();
    if (!now && time < atomic_load(&own->next_review))
        return;
    /* A program may well change its limit or its user between the open and the first get. */
    atomic_store(&own->next_review, now ? 0 : time + REVIEW_MS);
    const size_t limit = pd_lock_limit();
    atomic_store(&own->size, limit == SIZE_MAX ? SIZE_MAX : limit / 2 & ~pd_page_mask());
    atomic_store(&own->has_share, false);
}

static void review_lease(void)
{
    struct budget *const own = budget();
    pd_lock(&own->lock);
    atomic_store(&own->share, pd_lease_fair_share(pd_budget()));
    atomic_store(&own->has_share, true);
    /* The lease is lost if the program has closed its descriptor, and is then taken anew. */
    if (atomic_load(&own->leased))
        atomic_store(&own->leased, pd_lease_resize(atomic_load(&own->leased), pd_budget()));
    pd_unlock(&own->lock);
}

size_t pd_budget_for(const struct pindown_cache *cache)
{
    const size_t size = cache->budgeted ? pd_budget() : SIZE_MAX;
    if (size == SIZE_MAX || !pd_has_user_limit(cache))
        return size;
    if (!atomic_load(&budget()->has_share))
        review_lease();
    return atomic_load(&budget()->share);
}

size_t pd_budget_as_known(const struct pindown_cache *cache)
{
    const size_t size = cache->budgeted ? pd_budget() : SIZE_MAX;
    const bool shares =
        size != SIZE_MAX && pd_has_user_limit(cache) && atomic_load(&budget()->has_share);
    return shares ? atomic_load(&budget()->share) : size;
}

void pd_budget_charge(struct pindown_cache *cache, size_t bytes)
{
    _Atomic size_t *const part = &pd_contents(cache)->budget_used;
    /* Relaxed: other caches read it only to choose whom to evict from. */
    atomic_store_explicit(part, atomic_load_explicit(part, memory_order_relaxed) + bytes,
                          memory_order_relaxed);
    atomic_fetch_add(&budget()->used, bytes);
    if (pd_has_user_limit(cache))
        atomic_fetch_add(&budget()->used_of_lease, bytes);
}

void pd_budget_refund(struct pindown_cache *cache, size_t bytes)
{
    pd_budget_charge(cache, -bytes);
}

/* Under the lock. Returns how much of the lease may be used. */
static size_t lease_for(size_t used, size_t entry)
{
    struct budget *const own = budget();
    const size_t share = atomic_load(&own->share), step = pd_budget() / STEPS;
    const size_t most = share > entry ? share : entry;
    const size_t needed = used < most ? used : most,
                 roomy = needed + step < most ? needed + step : most;
    size_t leased = atomic_load(&own->leased);
    /* What passes the share is given up only when it has been unpinned. */
    if (leased < needed || (leased > most && used <= most)) {
        leased = pd_lease_resize(roomy, pd_budget());
        atomic_store(&own->leased, leased);
    }
    return leased < most ? leased : most;
}

struct pd_excess pd_budget_excess(const struct pindown_cache *cache, size_t entry)
{
    struct budget *const own = budget();
    const size_t size = pd_budget(), used = atomic_load(&own->used);
    struct pd_excess excess = {used > size ? used - size : 0, false, entry > size};
    if (!pd_has_user_limit(cache) || size == SIZE_MAX || excess.hopeless)
        return excess;
    pd_lock(&own->lock);
    const size_t of_lease = atomic_load(&own->used_of_lease);
    const size_t usable = lease_for(of_lease, entry);
    if (of_lease > usable) {
        excess = (struct pd_excess){of_lease - usable, true, entry > usable};
        pd_lease_set_wanting(true);
    }
    pd_unlock(&own->lock);
    return excess;
}

static bool has_spare_lease(bool all)
{
    const size_t used = atomic_load(&budget()->used_of_lease);
    const size_t slack = all || !used ? 0 : used / 2 + pd_budget() / STEPS;
    return atomic_load(&budget()->leased) > used + slack;
}

void pd_budget_give_back(bool all)
{
    struct budget *const own = budget();
    if ((!all && !has_spare_lease(false)) || !pd_try_lock_briefly(&own->lock))
        return;
    if (has_spare_lease(all))
        atomic_store(&own->leased, pd_lease_resize(atomic_load(&own->used_of_lease), pd_budget()));
    if (all)
        pd_lease_set_wanting(false);
    pd_unlock(&own->lock);
}
