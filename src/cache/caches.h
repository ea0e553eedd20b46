/* SPDX-License-Identifier: MIT */
/* The open caches of the process, by owner id, and what they share. */
#ifndef PD_CACHE_CACHES_H
#define PD_CACHE_CACHES_H

#include "cache/cache.h"

/* Call it under the monitor's setup lock. */
void pd_caches_add(struct pindown_cache *cache);
/* Waits until no other thread has entered the cache, and keeps its free nodes as spares. */
void pd_caches_remove(struct pindown_cache *cache);

/* Keeps the cache from being freed until pd_caches_leave(). NULL if there is no such cache. */
struct pindown_cache *pd_caches_enter(uint32_t owner);
void pd_caches_leave(uint32_t owner);
/* A cache cannot be closed while one of its entries is held. */
struct pindown_cache *pd_cache_of_held(const struct pd_entry *entry);
uint32_t pd_caches_count(void);
/* A number above every id that is in use. */
uint32_t pd_caches_end(void);

/* Refills those of the cache's free lists that are empty from the spares. Hold its lock. */
void pd_caches_take_spares(struct pd_contents *contents);
/* The number of unpins in all caches together. */
_Atomic uint64_t *pd_all_unpins(void);

#endif
