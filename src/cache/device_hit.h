/* SPDX-License-Identifier: MIT */
/* The fast path on a device: one query for each piece, and no lock or search. */
#ifndef PD_CACHE_DEVICE_HIT_H
#define PD_CACHE_DEVICE_HIT_H

#include "cache/query.h"

/*
 * answer->error is what the identify of the options said, with its memory if that is 0, or -ENOENT
 * if there is none. Unless the get is a hit on a device, the answer is complete afterwards.
 */
bool pd_ask_and_hit(const struct pindown_cache *cache, const struct pindown_request *req,
                    unsigned flags, struct pd_answer *answer, struct pindown_ref **ref);

#endif
