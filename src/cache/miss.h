/* SPDX-License-Identifier: MIT */
#ifndef PD_CACHE_MISS_H
#define PD_CACHE_MISS_H

#include "cache/query.h"

/* Registers the memory, caches the registration if that is safe, and returns a reference to it. */
int pd_miss(struct pindown_cache *cache, const struct pd_query *query, struct pindown_ref **ref);

#endif
