/* SPDX-License-Identifier: MIT */
/* Chooses the bytes and the rights that a miss registers. */
#ifndef PD_CACHE_PLAN_H
#define PD_CACHE_PLAN_H

#include "cache/pieces.h"

enum { PD_MAX_MERGED = 16, PD_CREDIT_PER_BYTE = 3 };

struct pd_plan {
    const struct pd_pieces *pieces; /* the caller sets it first; NULL for the host's memory */
    struct pd_span span;
    unsigned access;
    bool widened;  /* it is more than the get needs, so a failure can fall back to a narrow plan */
    bool in_pool;  /* the bytes are in a slab of a pindown_pool */
    bool alone;    /* no entry with its remote rights overlaps it */
    size_t credit; /* the merge credit that it spends */
    /* The live entries that it will replace. */
    unsigned replaced_count;
    struct {
        struct pd_entry *entry;
        union pd_state state;
    } replaced[PD_MAX_MERGED];
};

static inline uint32_t pd_plan_account(const struct pd_plan *plan)
{
    return plan->pieces ? plan->pieces->account : 0;
}

/* Plans the least that serves the query. It refuses what can never be registered. */
int pd_plan_narrow(const struct pindown_cache *cache, const struct pd_query *query,
                   struct pd_plan *plan);
/* Grows a narrow plan to a slab, a device's pieces, or the entries that it overlaps. */
void pd_plan_widen(const struct pindown_cache *cache, const struct pd_query *query,
                   struct pd_plan *plan);
/* Whether the merged entries are still live, which shows that the added bytes are still mapped. */
bool pd_plan_holds(const struct pd_plan *plan);

#endif
