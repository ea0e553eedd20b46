/* SPDX-License-Identifier: MIT */
/* Runs a workload at one size and at ten times that, and compares what the two cost. */
#ifndef TESTS_GROWTH_H
#define TESTS_GROWTH_H

#include "fixture.h"

/*
 * The cache has no limits, and its backend only counts. io_uring has just 16,384 slots, and the
 * fixture's records would be most of the memory that is measured.
 */
struct workload {
    const char *unit;
    void (*run)(struct pindown_cache *cache, size_t size);
    size_t size;           /* the larger one; TEST_SIZE_FACTOR multiplies it */
    size_t bytes_per_unit; /* the most that the process may grow by, beyond a fixed allowance */
};

/*
 * Fails if CPU time grows more than four times as fast as the size. Prints the figures. With
 * TEST_NO_MAPS_QUERY set, they are those of a kernel before Linux 6.11.
 */
void measure_growth(const struct workload *workload, int monitor);

/* A workload calls it once, when the most is cached. Its own cost is left out. */
void note_peak(void);

struct pindown_cache *counting_open(int monitor);
struct pindown_cache *
counting_open_with(const struct pindown_options *given); /* NULL: as the last */
size_t counted_pins(void);
size_t counted_live(void);
struct pindown_ref *hold(struct pindown_cache *cache, void *addr, size_t len);
bool touch(struct pindown_cache *cache, void *addr, size_t len); /* get and put; true if a hit */
uint64_t uncached(struct pindown_cache *cache, enum pindown_uncached reason);

#endif
