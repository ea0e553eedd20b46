/* SPDX-License-Identifier: MIT */
#ifndef PD_CACHE_LOOKUP_H
#define PD_CACHE_LOOKUP_H

#include "cache/query.h"

/*
 * The slow half of a get. own_flags may have PD_REQUEST_FOR_PEER. answer is NULL unless the
 * adapters have been asked already.
 */
int pd_get(struct pindown_cache *cache, const struct pindown_request *req, unsigned own_flags,
           struct pd_answer *answer, struct pindown_ref **ref);

/*
 * Its two steps. The first fills in an answer whose adapter is NULL, and the query points to that.
 * The second can also return PD_NOT_KEPT, for a piece of an arena.
 */
int pd_make_query(struct pindown_cache *cache, const struct pindown_request *req,
                  struct pd_answer *answer, struct pd_query *query);
int pd_run_query(struct pindown_cache *cache, struct pd_query *query, struct pindown_ref **ref);

#endif
