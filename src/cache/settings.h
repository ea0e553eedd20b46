/* SPDX-License-Identifier: MIT */
/* Fills in the settings of a cache, which start as zero, from what its opener has passed. */
#ifndef PD_CACHE_SETTINGS_H
#define PD_CACHE_SETTINGS_H

#include "cache/cache.h"

/* Call them in this order. The first reads the environment too. */
int pd_read_options(const struct pindown_options *given, struct pindown_cache *cache);
int pd_read_backends(const struct pindown_backend *const *given, void *const *ctxs, size_t count,
                     struct pindown_cache *cache);

#endif
