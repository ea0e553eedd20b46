/* SPDX-License-Identifier: MIT */
/*
 * Ends the entries whose device memory has been freed, since a driver cannot reuse what is still
 * registered. Nobody need tell the cache, so gets take turns to ask about a few old pieces. No hit
 * relies on any of this.
 */
#ifndef PD_CACHE_SWEEP_H
#define PD_CACHE_SWEEP_H

#include "cache/pieces.h"

/* Hold no lock for these two. They unpin what they find. added is NULL for the host's bytes. */
void pd_sweep_for_miss(struct pindown_cache *cache, const struct pd_pieces *added,
                       struct pd_span bytes);
void pd_sweep_if_due(struct pindown_cache *cache, uint64_t hits);

enum { PD_HITS_PER_LOOK_AT_CLOCK = 16 };

/* For a cache with adapters. hits is a count that has just gone up by one. */
static inline void pd_sweep_for_hit(struct pindown_cache *cache, uint64_t hits)
{
    if (PD_UNLIKELY(hits % PD_HITS_PER_LOOK_AT_CLOCK == 0))
        pd_sweep_if_due(cache, hits);
}

#endif
