/* SPDX-License-Identifier: MIT */
#ifndef PD_CACHE_RESTORE_H
#define PD_CACHE_RESTORE_H

#include "cache/coalesce.h"

/* As pd_miss(), in a cache that has arenas. A miss inside one registers that piece of it again. */
int pd_miss_near_arenas(struct pindown_cache *cache, const struct pd_query *query,
                        struct pd_patience *patience, struct pindown_ref **ref);

#endif
