/* SPDX-License-Identifier: MIT */
#ifndef PD_CACHE_MISS_H
#define PD_CACHE_MISS_H

#include "cache/coalesce.h"

enum { PD_LOOK_AGAIN = 1 }; /* in place of an error: another thread has registered the range */

/* Registers the memory, caches the registration if that is safe, and returns a reference to it. */
int pd_miss(struct pindown_cache *cache, const struct pd_query *query, struct pd_patience *patience,
            struct pindown_ref **ref);

#endif
