/* SPDX-License-Identifier: MIT */
/* Threads that use and release the same buffers at random, judged through really pinned pages. */
#ifndef TESTS_TORTURE_H
#define TESTS_TORTURE_H

#include <pindown/pindown.h>

#include <stdbool.h>

/* The calls that are also made without libc. A plan keeps clear of its monitor's blind spots. */
enum { RAW_UNMAP = 1, RAW_MAP = 2, RAW_DISCARD = 4, RAW_ALL = 7 };

/* Returns the invariant that does not hold, or NULL. Only the test build of the core has one. */
typedef const char *checker(void);

struct plan {
    enum pindown_monitor monitor;
    unsigned raw;
    uint64_t operations, seed;
    bool expects_leaks; /* so there is no limit for them to fill */
    checker *check;     /* optional; the threads stop for it every so often */
};

struct findings {
    uint64_t operations, hits, invalidations, evictions, forks, opens;
    char violation[256]; /* the first, which ends the run; empty if there was none */
};

/* Skips the test if the monitor does not work here. Fails it on any error but a violation. */
struct findings torture(const struct plan *plan);

/* Runs each monitor's plan, and fails on a violation or on a run that did too little to count. */
extern const char *const torture_plan_names[];
void torture_must_pass(int index, uint64_t operations, checker *check);

/* TORTURE_SEED, or 1. */
uint64_t torture_seed(void);

#endif
