/* SPDX-License-Identifier: MIT */
#ifndef PD_CACHE_HIT_H
#define PD_CACHE_HIT_H

#include <pindown/pindown.h>

/* Makes a piece of each element up to the first that is no fast hit, and returns their number. */
size_t pd_hit_list(struct pindown_cache *cache, const struct iovec *list, size_t count,
                   const struct pindown_request *like, struct pindown_piece *pieces);

#endif
