/* SPDX-License-Identifier: MIT */
/* The last step of a miss: its registration is cached, or else serves only its own get. */
#ifndef PD_CACHE_PUBLISH_H
#define PD_CACHE_PUBLISH_H

#include "cache/coalesce.h"
#include "cache/meter.h"
#include "cache/plan.h"

enum { PD_CACHEABLE = -1 };

struct pd_miss {
    struct pindown_cache *cache;
    const struct pd_query *query;
    const struct pd_plan *plan;
    struct pd_patience *patience;
    struct pd_entry *entry;
    size_t charge;
    enum pd_metering metering;
    struct pd_cost cost;
    bool leads;                /* see coalesce.h */
    bool counted;              /* against the cache's limits */
    uint64_t unpins;           /* the cache's count of unpins when room was last looked for */
    union pd_state found;      /* see struct pd_monitoring */
    int uncached;              /* enum pindown_uncached, or PD_CACHEABLE */
    enum pd_obstacle obstacle; /* see struct pd_monitoring */
    bool misses_truncation;
};

static inline void pd_refuse_caching(struct pd_miss *miss, enum pindown_uncached reason)
{
    if (miss->uncached == PD_CACHEABLE)
        miss->uncached = (int)reason;
}

static inline bool pd_is_for_budget(const struct pd_miss *miss)
{
    return miss->cache->budgeted && miss->uncached == PD_CACHEABLE &&
           !(miss->query->flags & PINDOWN_REQUEST_DEVICE) && !pd_is_for_arena(miss->query);
}

/* For a miss that has pinned. Hold no lock. */
void pd_publish(struct pd_miss *miss);

#endif
