/* SPDX-License-Identifier: MIT */
/* What evictions would give back to the budget. Hold the cache's lock. */
#ifndef PD_CACHE_FREEABLE_H
#define PD_CACHE_FREEABLE_H

#include "cache/cache.h"

/*
 * An idle entry's part of what evictions can free. A huge page is freed only if all of its entries
 * are idle. Whether they are is remembered until pd_forget_freeable().
 */
size_t pd_freeable(const struct pd_contents *contents, const struct pd_entry *entry);
static inline void pd_forget_freeable(struct pd_contents *contents)
{
    contents->freeable_round++;
}
/* Evicts the entries that share such a huge page with one that has been evicted. */
void pd_retire_sharers(const struct pd_contents *contents, const struct pd_entry *entry);

#endif
