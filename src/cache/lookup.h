/* SPDX-License-Identifier: MIT */
#ifndef PD_CACHE_LOOKUP_H
#define PD_CACHE_LOOKUP_H

#include "cache/device.h"

/* The slow half of a get. answer is NULL unless identify() has been asked already. */
int pd_get(struct pindown_cache *cache, const struct pindown_request *req,
           const struct pd_answer *answer, struct pindown_ref **ref);

/* Its two steps. The second can also return PD_NOT_KEPT, for a piece of an arena. */
int pd_make_query(struct pindown_cache *cache, const struct pindown_request *req,
                  const struct pd_answer *answer, struct pd_query *query);
int pd_run_query(struct pindown_cache *cache, struct pd_query *query, struct pindown_ref **ref);

#endif
