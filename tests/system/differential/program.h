/* SPDX-License-Identifier: MIT */
/*
 * A random program of gets, puts, releases, forks and registrations of its own, on io_uring. Its
 * processes belong to one ordinary user, and take their steps in turn. It uses only the interface
 * of pindown 1.0, so that it can be run on that too.
 */
#ifndef TESTS_PROGRAM_H
#define TESTS_PROGRAM_H

#include <pindown/pindown.h>

#include <stdbool.h>

enum { STEPS = 3000, MOST_PROCESSES = 4 };

struct program {
    uint64_t seed;
    size_t lock_limit;
    unsigned processes;
    bool huge_pages;
    bool slices; /* some gets lie inside what others have asked for */
};

/* PROBE_GET and PROBE_OWN pin for a moment all that is promised to them. */
enum action { GET, PUT, RELEASE, FORK, REGISTER, UNREGISTER, PROBE_GET, PROBE_OWN };

struct outcome {
    enum action action;
    bool failed;
    size_t pinned; /* by all of its processes after the step, as the kernel charges it */
    size_t bytes;  /* what a probe pinned, or what the child of a fork owned */
};

struct run {
    struct outcome steps[STEPS];
    _Atomic uint64_t registrations;
};

/* The most that may be pinned with no cache, if a step of this kind is to work with one too. */
size_t program_promise(const struct program *given, enum action action);

/*
 * If an earlier run is given, the steps that failed there are left out, and probes have its sizes.
 */
const struct run *program_run(const struct program *given, struct pindown_options options,
                              const struct run *earlier);

#endif
