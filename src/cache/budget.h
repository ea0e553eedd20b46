/* SPDX-License-Identifier: MIT */
/*
 * The budget is half of RLIMIT_MEMLOCK. The cached host entries of all caches that have no byte
 * limit of their own are charged to it, so the other half is left to the program. Held entries
 * count too, since a put makes one idle without looking at any limit. With
 * PINDOWN_BACKEND_USER_LIMIT the budget is one for all of the user's processes, each of which
 * leases a part.
 */
#ifndef PD_CACHE_BUDGET_H
#define PD_CACHE_BUDGET_H

#include "cache/cache.h"

static inline bool pd_has_user_limit(const struct pindown_cache *cache)
{
    return cache->backend.flags & PINDOWN_BACKEND_USER_LIMIT;
}

/* The budget as it was last read, or SIZE_MAX if no lock limit is enforced. */
size_t pd_budget(void);
/* Reads the limit again: now, or only if that was last done some time ago. */
void pd_budget_review(bool now);
/* The most that the cache can have of the budget, if no other cache of the process has any. */
size_t pd_budget_for(const struct pindown_cache *cache);
/* The same as it was last worked out, which takes no lock and no system call. */
size_t pd_budget_as_known(const struct pindown_cache *cache);

/* These two take no lock. Hold the cache's. */
void pd_budget_charge(struct pindown_cache *cache, size_t bytes);
void pd_budget_refund(struct pindown_cache *cache, size_t bytes);

/* The bytes that must be refunded for the charges to be within the budget. */
struct pd_excess {
    size_t bytes;
    bool of_lease; /* only caches with PINDOWN_BACKEND_USER_LIMIT can do that */
    bool hopeless; /* the entry would not fit even alone */
};
/* It grows the lease if it can. A lone entry of this size may take more than a fair share. */
struct pd_excess pd_budget_excess(const struct pindown_cache *cache, size_t entry);
/*
 * Ends the unused part of the lease: all of it, or only if it is large. A fork handler may call it.
 */
void pd_budget_give_back(bool all);

/* The sum of all caches' charges. */
_Atomic size_t *pd_budget_used(void);

#endif
