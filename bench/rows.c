/* SPDX-License-Identifier: MIT */
/*
 * Measures one row for one cache, and prints one number: the best of several rounds. It is built
 * once for each cache, so that neither has the other's hooks in its process. Every row checks by
 * the number of pins that it measured what it says.
 */
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

#include "../tools/common/raw_syscall.h"
#include "samples.h"
#include "subject.h"

#define REGION ((size_t)64 << 10)
#define PAGE ((size_t)4096)
/* Page-aligned, as mmap gives them, and with a gap so that no cache merges neighbours. */
#define STRIDE (REGION + PAGE)
#define MAP_FLAGS (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)
enum { ROUNDS = 15, PICKS = 1 << 18, SHORT_PICKS = 1 << 12 };

static void keep_least(double *best, double start_ns, size_t operations)
{
    const double each = (now_ns() - start_ns) / (double)operations;
    if (*best == 0 || each < *best)
        *best = each;
}

static char *map(size_t size)
{
    char *const memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_FLAGS, -1, 0);
    if (memory == MAP_FAILED)
        die("mmap failed");
    return memory;
}

static void expect_pins(size_t count)
{
    if (pins != count)
        die("the number of pins is not what this row is about");
}

static void fill(subject *cache, char *memory, size_t regions)
{
    for (size_t i = 0; i < regions; i++)
        subject_use(cache, memory + i * STRIDE, REGION);
}

static double hits_among(size_t regions, size_t len, size_t rounds)
{
    static char *picks[PICKS];
    const size_t count = regions > SHORT_PICKS ? PICKS : SHORT_PICKS;
    subject *const cache = subject_open(0);
    char *const memory = map(regions * STRIDE);
    fill(cache, memory, regions);
    uint64_t seed = 1;
    for (size_t i = 0; i < count; i++)
        picks[i] = memory + next_random(&seed) % regions * STRIDE +
                   next_random(&seed) % (REGION / len) * len;
    double best = 0;
    for (size_t round = 0; round < rounds; round++) {
        const double start = now_ns();
        for (size_t done = 0; done < PICKS; done += count)
            for (size_t i = 0; i < count; i++)
                subject_use(cache, picks[i], len);
        keep_least(&best, start, PICKS);
    }
    expect_pins(regions);
    return best;
}

static double hit_one(size_t rounds)
{
    return hits_among(1, REGION, rounds);
}

static double hit_thousand(size_t rounds)
{
    return hits_among(1000, REGION, rounds);
}

static double hit_part(size_t rounds)
{
    return hits_among(1000, PAGE, rounds);
}

static double hit_many(size_t rounds)
{
    return hits_among(100000, REGION, rounds);
}

/* What a get and a put would cost if they did nothing. */
static double two_calls(size_t rounds)
{
    double best = 0;
    for (size_t round = 0; round < rounds; round++) {
        const double start = now_ns();
        for (size_t i = 0; i < PICKS; i++) {
            subject_do_nothing();
            subject_do_nothing();
        }
        keep_least(&best, start, PICKS);
    }
    return best;
}

struct team {
    subject *cache;
    char *memory;
    _Atomic bool stop;
    pthread_barrier_t line;
    size_t rounds;
};

/* Long enough that starting and stopping together is no part of it. */
enum { TEAM_HITS = 1 << 21 };

static double hit_in_step(struct team *team)
{
    subject *const cache = team->cache;
    char *const memory = team->memory;
    double best = 0;
    for (size_t round = 0; round < team->rounds; round++) {
        pthread_barrier_wait(&team->line);
        const double start = now_ns();
        for (size_t i = 0; i < TEAM_HITS; i++)
            subject_use(cache, memory, REGION);
        pthread_barrier_wait(&team->line);
        keep_least(&best, start, TEAM_HITS);
    }
    return best;
}

static void *teammate(void *team)
{
    hit_in_step(team);
    return NULL;
}

/* Nanoseconds of wall time for each hit of any thread. */
static double hit_with_threads(unsigned threads, size_t rounds)
{
    struct team team = {.cache = subject_open(0), .memory = map(REGION), .rounds = rounds};
    fill(team.cache, team.memory, 1);
    pthread_barrier_init(&team.line, NULL, threads);
    pthread_t other;
    if (threads == 2 && pthread_create(&other, NULL, teammate, &team))
        die("no second thread");
    const double best = hit_in_step(&team);
    if (threads == 2)
        pthread_join(other, NULL);
    expect_pins(1);
    return best / threads;
}

static double one_thread(size_t rounds)
{
    return hit_with_threads(1, rounds);
}

static double two_threads(size_t rounds)
{
    return hit_with_threads(2, rounds);
}

static double miss(size_t rounds)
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

static double cycle(size_t rounds)
{
    return map_and_unmap(subject_open(0), 1, rounds);
}

/* pindown stops watching mappings that are never hit. These it has to watch. */
static double cycle_with_hit(size_t rounds)
{
    return map_and_unmap(subject_open(0), 2, rounds);
}

static double cycle_alone(size_t rounds)
{
    return map_and_unmap(NULL, 0, rounds);
}

/* Guards keep the cached regions from merging with what the row maps. */
static char *map_apart(size_t size)
{
    char *const memory = map(size + 2 * REGION);
    mprotect(memory, REGION, PROT_NONE);
    mprotect(memory + REGION + size, REGION, PROT_NONE);
    return memory + REGION;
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
 * A small difference of two large times, so they are taken in turns within one process: through
 * libc, and past it and its hooks. The result is the median of the pairs.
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

static double unrelated(size_t rounds)
{
    (void)rounds;
    fill(subject_open(0), map_apart(1000 * STRIDE), 1000);
    return libc_over_raw();
}

/* What libc's own wrappers add, which is no cache's doing. */
static double unrelated_alone(size_t rounds)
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

static double memory_per_region(size_t rounds)
{
    (void)rounds;
    return memory_with_stride(STRIDE);
}

/* The best case for a radix tree. */
static double memory_when_aligned(size_t rounds)
{
    (void)rounds;
    return memory_with_stride(2 * REGION);
}

static void *churn(void *arg)
{
    enum { BUFFERS = 128 };
    struct team *const team = arg;
    while (!team->stop) {
        char *const memory = map(BUFFERS * STRIDE);
        fill(team->cache, memory, BUFFERS);
        munmap(memory, BUFFERS * STRIDE);
    }
    return NULL;
}

/* Each sample includes one reading of the clock. */
static double tail(size_t rounds)
{
    static float samples[4 * PICKS];
    const size_t count = sizeof samples / sizeof *samples;
    (void)rounds;
    struct team team = {.cache = subject_open(64), .memory = map_apart(REGION)};
    pthread_t other;
    if (pthread_create(&other, NULL, churn, &team))
        die("no second thread");
    while (pins < 1000)
        sched_yield();
    const size_t pins_before = pins;
    double last = now_ns();
    for (size_t i = 0; i < count; i++) {
        subject_use(team.cache, team.memory, REGION);
        const double time = now_ns();
        samples[i] = (float)(time - last);
        last = time;
    }
    team.stop = true;
    pthread_join(other, NULL);
    if (pins == pins_before)
        die("the other thread made no miss");
    subject_close(team.cache);
    qsort(samples, count, sizeof *samples, by_value);
    return samples[count - count / 1000];
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        double (*measure)(size_t rounds);
    } rows[] = {
        {"two-calls", two_calls},
        {"hit-one", hit_one},
        {"hit-thousand", hit_thousand},
        {"hit-part", hit_part},
        {"hit-many", hit_many},
        {"one-thread", one_thread},
        {"two-threads", two_threads},
        {"miss", miss},
        {"cycle", cycle},
        {"cycle-hit", cycle_with_hit},
        {"unrelated", unrelated},
        {"unrelated-alone", unrelated_alone},
        {"cycle-alone", cycle_alone},
        {"tail", tail},
        {"memory", memory_per_region},
        {"memory-aligned", memory_when_aligned},
    };
    const size_t rounds = argc > 2 ? strtoul(argv[2], NULL, 10) : ROUNDS;
    for (size_t i = 0; argc > 1 && i < sizeof rows / sizeof *rows; i++)
        if (strcmp(argv[1], rows[i].name) == 0)
            return printf("%.3f\n", rows[i].measure(rounds)) < 0;
    die("usage: ROW [ROUNDS], with a row from rows.c");
}
