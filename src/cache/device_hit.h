/* SPDX-License-Identifier: MIT */
/* The fast path on a device: one query for each piece, and no lock or search. */
#ifndef PD_CACHE_DEVICE_HIT_H
#define PD_CACHE_DEVICE_HIT_H

#include "cache/query.h"

/* answer is NULL, unless the identify of the options has claimed the first byte. */
bool pd_device_hit(const struct pindown_cache *cache, const struct pindown_request *req,
                   unsigned flags, const struct pd_answer *answer, struct pindown_ref **ref);

#endif
