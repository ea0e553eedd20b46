/* SPDX-License-Identifier: MIT */
/* Reaping unpins the dead entries that nobody holds. Hold no lock. */
#ifndef PD_CACHE_REAP_H
#define PD_CACHE_REAP_H

#include "cache/cache.h"

/* How many of the entries whose unpin has failed are tried again. */
enum pd_retry { PD_RETRY_ONE, PD_RETRY_ALL, PD_RETRY_NONE };

/* Returns the first error of the backend. */
int pd_reap(struct pindown_cache *cache, enum pd_retry retry);
/*
 * The same, and also for entries that a hook has invalidated and has not queued yet. It never will
 * if a signal handler has jumped out of it. Until it does, their nodes are not reused.
 */
int pd_reap_unqueued(struct pindown_cache *cache);
/*
 * If membarrier() was allowed at first and is refused now, the put of a slot from before the change
 * can fail to see that its entry is dead. This unpins such entries.
 */
void pd_reap_missed_puts(struct pindown_cache *cache);

/*
 * For a fork handler that has the cache's lock. It unpins what pd_reap() would, but only tries
 * other locks, and calls nothing else. The entries go back on the queue, for the next reap to free.
 */
void pd_unlock_and_reap_quietly(struct pindown_cache *cache);

/* For the put of an entry that was never cached. It is unpinned, and by this thread. */
void pd_reap_uncached(struct pd_entry *entry);
/* For a put that may have dropped the last reference to an entry that is not live. */
void pd_reap_after_put(struct pd_entry *entry);
/* The same, for a reference that was in this slot. */
void pd_reap_after_slot_put(struct pd_ref *slot, struct pd_entry *entry);

/* Whether this thread is in a backend's unpin(), and so must not wait for unpins to finish. */
bool pd_inside_unpin(void);

#endif
