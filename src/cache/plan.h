/* SPDX-License-Identifier: MIT */
/* Which bytes a miss registers. */
#ifndef PD_CACHE_PLAN_H
#define PD_CACHE_PLAN_H

#include "cache/cache.h"

enum { PD_MAX_MERGED = 16, PD_CREDIT_PER_BYTE = 3 };

struct pd_plan {
    struct pd_span span;
    unsigned access;
    bool widened; /* past the request's own pages, so a failure can fall back to those */
    bool in_pool;
    size_t credit; /* the merge credit that it spends */
    /* The live entries that it will replace. */
    unsigned replaced_count;
    struct {
        struct pd_entry *entry;
        uint64_t state;
    } replaced[PD_MAX_MERGED];
};

/* The least that serves the query. Refuses what can never be registered. */
int pd_plan_narrow(const struct pindown_cache *cache, const struct pd_query *query,
                   struct pd_plan *plan);
/* Grows a narrow plan to a slab, a device allocation or the entries that it overlaps. */
void pd_plan_widen(const struct pindown_cache *cache, const struct pd_query *query,
                   struct pd_plan *plan);
/* Whether the entries that vouch for the added bytes still live. */
bool pd_plan_holds(const struct pd_plan *plan);

#endif
