/* SPDX-License-Identifier: MIT */
/*
 * Provides the scripts that threads run against each other, and checks the result of each order.
 * The threads share one mapping, in which a "target" page is released and its neighbours stay.
 */
#ifndef TESTS_RACE_H
#define TESTS_RACE_H

#include "scheduler.h"

#include <pindown/pindown.h>

/* What the cache has when the threads start. */
enum initial_state {
    COLD,      /* no entry */
    MONITORED, /* a neighbour, so the mapping is monitored already */
    CACHED,    /* the target */
    HELD,      /* the target, and a reference to it for put_held */
    FULL,      /* the target and a neighbour, in a cache of two entries */
    LARGE,     /* one entry over all of the mapping, which is large enough for coarse hints */
    /* In these two the mapping is of a memfd. */
    SHARED_COLD,
    SHARED_CACHED,
    ARENA, /* as LARGE, but an arena */
};

/* Each script runs on a thread of its own. Unused places are NULL. */
struct race {
    enum initial_state initial;
    const struct script *scripts[MAX_SCRIPTS];
};

/* Calls of the cache. get_wider asks for the target and the next page, so its miss merges. */
extern const struct script get, get_wider, get_neighbour, get_elsewhere, get_in_second_cache;
extern const struct script put_held, invalidate, trim, fork_and_get;
/* Releases of the target. The "raw" ones bypass libc. All but the unmaps then get the target. */
extern const struct script discard, raw_discard, map_over, raw_map_over, remap_onto;
extern const struct script unmap, raw_unmap;
/* These are for a memfd. No hook or event sees the first two. The second gets with a new right. */
extern const struct script punch_unseen, punch_and_get_other, punch;
extern const struct script get_with_other_rights, remove_arena;
/* These wait for the hole that an unmap makes, fill it, and get the target. */
extern const struct script map_and_get, raw_map_and_get;

/* Each gets the target in the last slot of a block, and then moves its cursor to another block. */
extern const struct script get_and_wrap, get_and_grow, get_and_shrink;
/*
 * This must be the second script, after one of those three. It puts references to the target that
 * the first script's thread got beforehand, and that a scan has counted.
 */
extern const struct script put_old;

/* Skips the test if the monitor does not work here. */
void race_setup(enum pindown_monitor monitor);

/*
 * Runs a race in every order with at most that many preemptions, and returns the number of orders.
 * Sets *violation to NULL, or else stops at the first order that goes wrong and prints it.
 */
unsigned race_explore(const struct race *race, unsigned preemptions, const char **violation);

#endif
