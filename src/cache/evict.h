/* SPDX-License-Identifier: MIT */
/* Makes room by evicting idle entries. Hold no lock. */
#ifndef PD_CACHE_EVICT_H
#define PD_CACHE_EVICT_H

#include "cache/cache.h"

/* A miss keeps one of these across its tries to get past a limit. */
struct pd_shortage {
    size_t bytes;
    uint64_t unpins; /* the cache's count of unpins when the miss last met the limit */
    unsigned round;
};

/* Returns false if another try is useless: nothing has been unpinned since, and nothing can be. */
bool pd_make_room(struct pindown_cache *cache, struct pd_shortage *shortage);
/*
 * The same for a limit that all caches of the process share, so it also evicts from the others.
 * With "fairly" it first evicts from one that has more of the budget than this cache has.
 */
bool pd_make_shared_room(struct pindown_cache *cache, struct pd_shortage *shortage, bool fairly);
/* Unpins every entry that nobody holds. Returns the first error of the backend. */
int pd_unpin_idle(struct pindown_cache *cache);

#endif
