/* SPDX-License-Identifier: MIT */
/*
 * What the threads of an interleaving do, and the oracle. They share one mapping: a "target" page
 * that gets released, with neighbours that stay.
 */
#ifndef TESTS_STAGE_H
#define TESTS_STAGE_H

#include "scheduler.h"

#include <pindown/pindown.h>

/* What the cache has when the threads start. */
enum opening {
    COLD,    /* nothing */
    WATCHED, /* a neighbour, so the mapping is watched */
    CACHED,  /* the target */
    HELD,    /* the target, and a reference to it for put_held */
    FULL,    /* the target and a neighbour, in a cache of two entries */
    POOLED,  /* one entry over all of the mapping, which is large enough for coarse hints */
};

struct scene {
    enum opening opening;
    const struct script *scripts[MAX_ACTORS];
};

/* Gets. The second asks for the target and the next page, and so merges. */
extern const struct script get, get_wider, get_neighbour, get_elsewhere, get_in_second_cache;
extern const struct script put_held, invalidate, trim, fork_and_get;
/* Releases. The "raw" ones go past libc. */
extern const struct script discard, raw_discard, map_over, raw_map_over, remap_onto;
extern const struct script unmap, raw_unmap;
/* These wait for the hole that an unmap makes, fill it, and get the target. */
extern const struct script map_and_get, raw_map_and_get;

/* Each gets the target in the last slot of a block, and then takes its cursor to another. */
extern const struct script get_and_wrap, get_and_grow, get_and_shrink;
/* Second to one of those. Puts references to the target that its thread got, and a scan saw. */
extern const struct script put_old;

/* Skips the test if the monitor does not work here. */
void stage_open(enum pindown_monitor monitor);

/*
 * Plays a scene in every order, and returns the number of orders. At the first one that goes
 * wrong it prints that order, sets *violation and stops.
 */
unsigned stage_play(const struct scene *scene, unsigned preemptions, const char **violation);

#endif
