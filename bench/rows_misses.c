/* SPDX-License-Identifier: MIT */
/* What a cache costs besides its hits: misses, the program's memory calls, and memory. */
#include <linux/userfaultfd.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "../common/maps.h"
#include "../tools/common/raw_syscall.h"
#include "rows.h"

#ifndef UFFD_USER_MODE_ONLY /* Linux 5.11 */
#define UFFD_USER_MODE_ONLY 1
#endif

double miss(size_t rounds)
{
    enum { MISSES = 4096 };
    subject *const cache = subject_open(0);
    char *const memory = map((MISSES + 1) * STRIDE);
    double best = 0;
    for (size_t round = 0; round < rounds; round++) {
        /* Both caches drop the entries for this, and reclaim them in the get that is not timed. */
        madvise(memory, (MISSES + 1) * STRIDE, MADV_DONTNEED);
        subject_use(cache, memory + MISSES * STRIDE, REGION);
        const double start = now_ns();
        fill(cache, memory, MISSES);
        keep_least(&best, start, MISSES);
    }
    expect_pins(rounds * (MISSES + 1));
    return best;
}

enum { CYCLES = 1000 };

/* Every miss evicts, and so has to find out what is held. */
double miss_in_flight(size_t rounds)
{
    enum { HELD = 64, IDLE = 64, IN_FLIGHT = 1024 };
    static subject_ref *refs[IN_FLIGHT];
    subject *const cache = subject_open(HELD + IDLE);
    char *const memory = map((HELD + CYCLES) * STRIDE);
    for (size_t i = 0; i < IN_FLIGHT; i++)
        subject_get(cache, memory + i % HELD * STRIDE, REGION, &refs[i]);
    double best = 0;
    for (size_t round = 0; round < rounds; round++) {
        const double start = now_ns();
        for (size_t i = 0; i < CYCLES; i++) {
            subject_put(cache, refs[i]);
            subject_get(cache, memory + i % HELD * STRIDE, REGION, &refs[i]);
            subject_use(cache, memory + (HELD + i) * STRIDE, REGION);
        }
        keep_least(&best, start, CYCLES);
    }
    expect_pins(HELD + rounds * CYCLES);
    return best;
}

static double map_and_unmap(subject *user, unsigned uses, size_t rounds)
{
    double best = 0;
    for (size_t round = 0; round < rounds; round++) {
        const double start = now_ns();
        for (size_t i = 0; i < CYCLES; i++) {
            char *const memory = map(REGION);
            for (unsigned use = 0; use < uses; use++)
                subject_use(user, memory, REGION);
            munmap(memory, REGION);
        }
        keep_least(&best, start, CYCLES);
    }
    expect_pins(uses ? rounds * CYCLES : 0);
    return best;
}

double cycle(size_t rounds)
{
    return map_and_unmap(subject_open(0), 1, rounds);
}

double cycle_with_hits(size_t rounds)
{
    return map_and_unmap(subject_open(0), 3, rounds);
}

double cycle_alone(size_t rounds)
{
    return map_and_unmap(NULL, 0, rounds);
}

struct search {
    uintptr_t start, end;
    bool found;
};

static bool find_mapping(void *ctx, const struct pd_maps_line *line)
{
    struct search *const search = ctx;
    search->found = line->start <= search->start && line->end >= search->end;
    return !search->found;
}

static bool is_one_mapping(const char *memory, size_t size)
{
    char no_name[1];
    struct search search = {(uintptr_t)memory, (uintptr_t)memory + size, false};
    pd_maps_read((struct pd_maps_parser){.name = no_name, .name_size = sizeof no_name},
                 find_mapping, &search);
    return search.found;
}

enum { DISCARD_MAPPING = 16 * REGION };

/*
 * Discards pages as an allocator does when it gives memory back. There is one page to free, whose
 * fault is not timed. Unless userfaultfd is -1, the pages are unregistered from it for each call.
 */
static double discard_within(char *memory, int userfaultfd, size_t rounds)
{
    enum { DISCARDS = 200 };
    char *const unused = memory + DISCARD_MAPPING / 2;
    struct uffdio_register registration = {{(uintptr_t)unused, REGION}, UFFDIO_REGISTER_MODE_WP, 0};
    double best = 0;
    for (size_t round = 0; round < rounds; round++) {
        double spent = 0;
        for (size_t i = 0; i < DISCARDS; i++) {
            *unused = 1;
            const double start = now_ns();
            if ((userfaultfd >= 0 && ioctl(userfaultfd, UFFDIO_UNREGISTER, &registration.range)) ||
                madvise(unused, REGION, MADV_DONTNEED) ||
                (userfaultfd >= 0 && ioctl(userfaultfd, UFFDIO_REGISTER, &registration)))
                die("a discard failed");
            spent += now_ns() - start;
        }
        keep_least(&best, now_ns() - spent, DISCARDS);
    }
    if (*unused)
        die("the page was not discarded");
    if (!is_one_mapping(memory, DISCARD_MAPPING))
        die("the mapping was left split");
    return best;
}

double discard_elsewhere(size_t rounds)
{
    subject *const cache = subject_open(0);
    char *const memory = map_apart(DISCARD_MAPPING);
    subject_use(cache, memory, REGION);
    const double best = discard_within(memory, -1, rounds);
    subject_use(cache, memory, REGION);
    expect_pins(1);
    return best;
}

/* The kernel's part of discard_elsewhere(): the hook's three system calls, with no cache. */
double discard_alone(size_t rounds)
{
    char *const memory = map_apart(DISCARD_MAPPING);
    struct uffdio_api api = {UFFD_API, UFFD_FEATURE_EVENT_REMOVE, 0};
    struct uffdio_register registration = {
        {(uintptr_t)memory, DISCARD_MAPPING}, UFFDIO_REGISTER_MODE_WP, 0};
    const int userfaultfd = (int)syscall(SYS_userfaultfd, UFFD_USER_MODE_ONLY);
    if (ioctl(userfaultfd, UFFDIO_API, &api) || ioctl(userfaultfd, UFFDIO_REGISTER, &registration))
        die("userfaultfd is not available");
    return discard_within(memory, userfaultfd, rounds);
}

/* Out of line, like libc's: on some CPUs the first return after a system call takes 250 ns. */
static __attribute__((noinline)) long unhooked(long nr, long addr)
{
    const long result = raw_syscall(nr, addr, REGION, PROT_READ | PROT_WRITE, MAP_FLAGS, -1, 0);
    if (result < 0)
        die("a call without libc failed");
    return result;
}

/*
 * Measures what mmap and munmap cost through libc and its hooks, over the raw system calls. That is
 * a small difference of two large times, so they are taken in turns within one process. The result
 * is the median of the pairs.
 */
static double libc_over_raw(void)
{
    enum { PAIRS = 201, BATCH = 20 };
    static float added[PAIRS];
    for (size_t pair = 0; pair < PAIRS; pair++) {
        const double start = now_ns();
        for (size_t i = 0; i < BATCH; i++)
            munmap(map(REGION), REGION);
        const double middle = now_ns();
        for (size_t i = 0; i < BATCH; i++)
            unhooked(SYS_munmap, unhooked(SYS_mmap, 0));
        added[pair] = (float)((middle - start - (now_ns() - middle)) / BATCH);
    }
    qsort(added, PAIRS, sizeof *added, by_value);
    return added[PAIRS / 2];
}

double unrelated(size_t rounds)
{
    (void)rounds;
    fill(subject_open(0), map_apart(1000 * STRIDE), 1000);
    return libc_over_raw();
}

/* What libc's own wrappers add, which is no cache's doing. */
double unrelated_alone(size_t rounds)
{
    (void)rounds;
    return libc_over_raw();
}

static double resident_bytes(void)
{
    /* Counted from the page tables, where statm only estimates. */
    FILE *const file = fopen("/proc/self/smaps_rollup", "r");
    char line[256];
    double kib = 0;
    while (file && fgets(line, sizeof line, file))
        if (strncmp(line, "Anonymous:", strlen("Anonymous:")) == 0)
            kib = strtod(line + strlen("Anonymous:"), NULL);
    if (!file || fclose(file))
        die("cannot read /proc/self/smaps_rollup");
    return kib * 1024;
}

static double memory_with_stride(size_t stride)
{
    enum { REGIONS = 100000 };
    subject *const cache = subject_open(0);
    char *const memory = map((REGIONS + 1) * stride);
    char *const aligned = memory + (REGION - (uintptr_t)memory % REGION);
    const double before = resident_bytes();
    for (size_t i = 0; i < 2 * (size_t)REGIONS; i++)
        subject_use(cache, aligned + i % REGIONS * stride, REGION);
    expect_pins(REGIONS);
    return (resident_bytes() - before) / REGIONS;
}

double memory_per_region(size_t rounds)
{
    (void)rounds;
    return memory_with_stride(STRIDE);
}

/* The best case for a radix tree. */
double memory_when_aligned(size_t rounds)
{
    (void)rounds;
    return memory_with_stride(2 * REGION);
}
