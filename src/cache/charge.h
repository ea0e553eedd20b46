/* SPDX-License-Identifier: MIT */
/*
 * What an entry is charged to the budget. That is its pages, unless the kernel charges a whole huge
 * page for any part of one. Then the entries that start or end in one huge page share its charge.
 * With several domains it is its pages for each. In both cases the entry is "charged apart", in its
 * extension. Hold the cache's lock.
 */
#ifndef PD_CACHE_CHARGE_H
#define PD_CACHE_CHARGE_H

#include "cache/extension.h"
#include "cache/meter.h"

/* Returns false, and charges nothing, if there is no room for the records. */
bool pd_charge_entry(struct pindown_cache *cache, struct pd_entry *entry, struct pd_cost cost);
/* Does nothing for an entry that is not charged. */
void pd_refund_entry(struct pindown_cache *cache, struct pd_entry *entry);
/* What the entry would be charged if it were alone. */
size_t pd_footprint(const struct pd_entry *entry);

#endif
