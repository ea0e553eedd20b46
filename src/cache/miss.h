/* SPDX-License-Identifier: MIT */
#ifndef PD_CACHE_MISS_H
#define PD_CACHE_MISS_H

#include "cache/coalesce.h"

/* In place of an error. There is no reference then. */
enum {
    PD_LOOK_AGAIN = 1, /* another thread has registered the range */
    PD_NOT_KEPT = 2,   /* a piece of an arena cannot be cached, and so was not pinned */
};

/* Registers the memory, caches the registration if that is safe, and returns a reference to it. */
int pd_miss(struct pindown_cache *cache, const struct pd_query *query, struct pd_patience *patience,
            struct pindown_ref **ref);

#endif
