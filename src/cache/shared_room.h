/* SPDX-License-Identifier: MIT */
/* Makes room under the limits that caches share, in whichever of them that helps. Hold no lock. */
#ifndef PD_CACHE_SHARED_ROOM_H
#define PD_CACHE_SHARED_ROOM_H

#include "cache/evict.h"

/* As pd_make_room(). The shortage's count of unpins is that of the whole process. */
bool pd_make_shared_room(struct pindown_cache *cache, struct pd_shortage *shortage);
/* Evicts one entry of any kind, from this cache or else from another with the same backend. */
bool pd_evict_one_of_backend(struct pindown_cache *cache);
/* Evicts until an entry of this size, which has been charged, is within the budget. Never waits. */
bool pd_make_budget_room(struct pindown_cache *cache, size_t entry);
/* Unpins the dead entries of the other caches, which the program may not be calling. */
void pd_reap_other_caches(const struct pindown_cache *cache);

#endif
