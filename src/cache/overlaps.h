/* SPDX-License-Identifier: MIT */
/* Keeps entries that overlap, and are not merged, from pinning the same bytes many times over. */
#ifndef PD_CACHE_OVERLAPS_H
#define PD_CACHE_OVERLAPS_H

#include "cache/cache.h"

/* For an entry that has just been published. Hold the cache's lock. */
void pd_thin_overlaps(const struct pd_contents *contents, const struct pd_entry *entry);

#endif
