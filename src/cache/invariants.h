/* SPDX-License-Identifier: MIT */
#ifndef PD_CACHE_INVARIANTS_H
#define PD_CACHE_INVARIANTS_H

#ifdef PINDOWN_TEST_POINTS
/*
 * Runs the checkers of all caches, and of the monitor and the ranges below them. Returns NULL, or
 * the first invariant that does not hold. A cache must be open, and the library at rest: no other
 * thread may be in a pindown call or a memory call. References may be held.
 */
const char *pd_check_invariants(void);
#endif

#endif
