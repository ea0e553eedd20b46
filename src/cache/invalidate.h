/* SPDX-License-Identifier: MIT */
#ifndef PD_CACHE_INVALIDATE_H
#define PD_CACHE_INVALIDATE_H

#include "cache/cache.h"

/*
 * Unpins the dead entries of a range that nobody holds, and returns the backend's first error. It
 * can also wait for those that other threads are unpinning. Hold no lock.
 */
int pd_unpin_dead_in(struct pindown_cache *cache, struct pd_span span, bool wait);

#endif
