/* SPDX-License-Identifier: MIT */
/*
 * Provides the torture: threads use and release the same buffers at random, and check each
 * reference against really pinned pages.
 */
#ifndef TESTS_TORTURE_H
#define TESTS_TORTURE_H

#include <pindown/pindown.h>

#include <stdbool.h>

/* The calls that are also made without libc. A plan must avoid its monitor's blind spots. */
enum { RAW_UNMAP = 1, RAW_MAP = 2, RAW_DISCARD = 4, RAW_ALL = 7 };

/* Returns the invariant that does not hold, or NULL. Only the core's test build has a checker. */
typedef const char *checker(void);

struct plan {
    enum pindown_monitor monitor;
    unsigned raw;
    uint64_t operations, seed;
    bool expects_leaks;         /* the cache gets no limit on regions, which leaks would fill */
    checker *check;             /* optional; the threads stop for it every so often */
    enum pindown_shared shared; /* PINDOWN_SHARED_TRUST is wrong, since another process releases */
    /* Some plans have none, since a cache with an adapter never takes a hit's shortest path. */
    enum { NO_GPU, WITH_GPU, WITH_FAULTY_GPU } gpu;
};

struct results {
    uint64_t operations, hits, invalidations, evictions, forks, opens;
    uint64_t by_peer, shared_hits,
        new_keys; /* releases in shared memory, hits there; of the arena */
    uint64_t gpu_releases, gpu_hits;
    char violation[256]; /* the first, which ends the run; empty if there was none */
};

/* Skips the test if the monitor does not work here. Fails it on any error but a violation. */
struct results torture(const struct plan *plan);

/*
 * Runs the plan with this index among the names. Fails the test on a violation, or if the run did
 * too little to prove anything.
 */
extern const char *const torture_plan_names[];
void torture_must_pass(int index, uint64_t operations, checker *check);

/* Returns TORTURE_SEED from the environment, or 1. */
uint64_t torture_seed(void);

#endif
