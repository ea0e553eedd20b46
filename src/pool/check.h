/* SPDX-License-Identifier: MIT */
/* The checker of the pool's invariants. Only the test build has it. */
#ifndef PD_POOL_CHECK_H
#define PD_POOL_CHECK_H

struct pindown_pool;

/* Says which invariant is broken, or returns NULL. Other threads may be using the pool. */
const char *pd_pool_check(struct pindown_pool *pool);

#endif
