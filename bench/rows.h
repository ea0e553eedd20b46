/* SPDX-License-Identifier: MIT */
/* The rows, and what they share. Each returns its figure: the best of so many rounds. */
#ifndef BENCH_ROWS_H
#define BENCH_ROWS_H

#include <sys/mman.h>

#include "samples.h"
#include "subject.h"

#define REGION ((size_t)64 << 10)
#define PAGE ((size_t)4096)
/* Page-aligned, as mmap gives them, and with a gap so that no cache merges neighbours. */
#define STRIDE (REGION + PAGE)
#define MAP_FLAGS (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)
enum { PICKS = 1 << 18 }; /* the hits of a round */

typedef double row(size_t rounds);
/* rows_hits.c */
row two_calls, hit_one, hit_thousand, hit_part, hit_many, hit_slices, hit_pools;
row hit_shared, hit_arena, hit_list, hit_with_flags, hit_with_identify;
row in_flight_64, in_flight_1024, in_flight_shuffled, in_flight_beside_held;
/* rows_threads.c */
row one_thread, two_threads, hand_over, tail;
/* rows_misses.c */
row miss, miss_in_flight, cycle, cycle_with_hits, cycle_alone, discard_elsewhere, discard_alone;
row unrelated, unrelated_alone, memory_per_region, memory_when_aligned;

static inline void keep_least(double *best, double start_ns, size_t operations)
{
    const double each = (now_ns() - start_ns) / (double)operations;
    if (*best == 0 || each < *best)
        *best = each;
}

static inline char *map(size_t size)
{
    char *const memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_FLAGS, -1, 0);
    if (memory == MAP_FAILED)
        die("mmap failed");
    return memory;
}

static inline void expect_pins(size_t count)
{
    if (pins != count)
        die("the number of pins is not what this row is about");
}

static inline void fill(subject *cache, char *memory, size_t regions)
{
    for (size_t i = 0; i < regions; i++)
        subject_use(cache, memory + i * STRIDE, REGION);
}

/* Guards keep the cached regions from merging with what the row maps. */
static inline char *map_apart(size_t size)
{
    char *const memory = map(size + 2 * REGION);
    mprotect(memory, REGION, PROT_NONE);
    mprotect(memory + REGION + size, REGION, PROT_NONE);
    return memory + REGION;
}

#endif
