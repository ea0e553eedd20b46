/* SPDX-License-Identifier: MIT */
#ifndef PD_CACHE_OPEN_H
#define PD_CACHE_OPEN_H

#include <pindown/pindown.h>

/* In a forked child, attaches the cache to the monitor again, if its backend survives a fork. */
int pd_reattach(struct pindown_cache *cache);

#endif
