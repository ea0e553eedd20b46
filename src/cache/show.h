/* SPDX-License-Identifier: MIT */
/*
 * Keeps a cache's record on the board up to date, for "pindown stat". Hits are counted there in
 * the first place. All else is a copy, which the cache never reads.
 */
#ifndef PD_CACHE_SHOW_H
#define PD_CACHE_SHOW_H

#include "cache/cache.h"

/* Gives the cache a record. Call it under the monitor's setup lock. */
void pd_show_open(struct pindown_cache *cache);
void pd_show_close(const struct pindown_cache *cache);

/* All of the counts but those of hits. Hold the cache's lock for these two. */
struct pindown_stats pd_counts(const struct pd_contents *contents);
void pd_show_counts(const struct pindown_cache *cache);

/* Hold no lock for the rest. A new record becomes visible at its first pd_show_monitor(). */
void pd_show_monitor(const struct pindown_cache *cache);
void pd_show_changed_monitors(void);
void pd_show_warning(const struct pindown_cache *cache, const char *warning);

/* The monitor's lasting alerts, as they were at the last pd_show_monitor(). */
static inline uint32_t pd_shown_alerts(const struct pindown_cache *cache)
{
    return atomic_load_explicit(&pd_contents(cache)->shown_alerts, memory_order_relaxed);
}

static inline bool pd_monitor_has_changed(const struct pindown_cache *cache)
{
    return pd_monitor_lasting_alerts() != pd_shown_alerts(cache);
}

#endif
