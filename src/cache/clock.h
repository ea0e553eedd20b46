/* SPDX-License-Identifier: MIT */
/* Chooses which of a cache's idle entries to evict. Hold the cache's lock. */
#ifndef PD_CACHE_CLOCK_H
#define PD_CACHE_CLOCK_H

#include "cache/cache.h"

/* The entries whose eviction would ease a shortage. Only a close takes arenas. */
enum pd_victims { PD_ANY_ENTRY, PD_ARENAS_TOO, PD_ENTRY_OF_ACCOUNT, PD_BUDGETED_ENTRY };

/* What an eviction has still to free. */
struct pd_quota {
    enum pd_victims victims;
    size_t entries, bytes;
    uint32_t account; /* for PD_ENTRY_OF_ACCOUNT */
};

/* Retires entries until the quota is met, or none is left. Returns whether it retired any. */
bool pd_clock_evict(struct pd_contents *contents, struct pd_quota quota);
/* The bytes that idle entries have of the budget. It stops counting when they are enough. */
size_t pd_clock_idle_budget(struct pd_contents *contents, size_t enough);
/* For an entry that has just been cached. */
void pd_clock_admit(struct pd_contents *contents, struct pd_entry *entry);

#endif
