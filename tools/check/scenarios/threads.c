/* SPDX-License-Identifier: MIT */
/* Scenarios in which threads map, get, put and unmap, so that each reuses the others' addresses. */
#include "groups.h"
#include "run.h"

#include <errno.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

enum { THREADS = 4, MAX_BATCHES = 100 };

/* How each round obtains and releases its buffer. */
struct cycle {
    void *(*take)(size_t len); /* NULL on failure */
    int (*give_back)(void *addr, size_t len);
    bool yields;
};

struct race {
    const struct run *run;
    const struct cycle *cycle;
    uint64_t rounds; /* of this batch */
    _Atomic uint64_t started, ended, stale;
    _Atomic int error; /* the thread that sets this also writes "why" */
    char why[sizeof((struct outcome *)0)->detail];
};

static void maybe_yield(const struct race *race)
{
    if (race->cycle->yields)
        sched_yield();
}

/* The second use is the hit that shows the buffer to have been cached. */
static int run_round(const struct race *race)
{
    const size_t len = race->run->page;
    void *const buffer = race->cycle->take(len);
    if (!buffer)
        return pindown_fail(-ENOMEM, "no memory for a buffer");
    int result = run_use(race->run, buffer, len);
    if (result > 0)
        result = run_use(race->run, buffer, len);
    maybe_yield(race);
    race->cycle->give_back(buffer, len);
    maybe_yield(race);
    return result;
}

static void *run_rounds(void *arg)
{
    struct race *const race = arg;
    while (!race->error && race->started++ < race->rounds) {
        const int result = run_round(race);
        if (result < 0 && atomic_exchange(&race->error, result) == 0)
            snprintf(race->why, sizeof race->why, "%s", pindown_last_error());
        race->stale += result == 0;
        race->ended += result >= 0;
    }
    return NULL;
}

static void run_batch(struct run *run, const struct cycle *cycle, uint64_t rounds)
{
    struct race race = {.run = run, .cycle = cycle, .rounds = rounds};
    pthread_t threads[THREADS];
    size_t count = 0;
    while (count < THREADS &&
           (errno = pthread_create(&threads[count], NULL, run_rounds, &race)) == 0)
        count++;
    for (size_t i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
    run->outcome.rounds += race.ended;
    run->outcome.stale_rounds += race.stale;
    if (race.stale)
        return;
    if (race.error)
        run_end(run, run_verdict_for(run, race.error), "%s", race.why);
    run_need(run, count == THREADS, "pthread_create");
}

/*
 * A thread that is preempted inside its munmap keeps those addresses from being cached until it
 * runs again. Rounds that were not cached could not have gone stale, so another batch repeats them.
 * A round has two gets, and so counts two races.
 */
static void run_race(struct run *run, const struct cycle *cycle)
{
    uint64_t remaining = run->setup->rounds;
    for (unsigned batch = 0; batch < MAX_BATCHES && remaining && !run->outcome.stale_rounds;
         batch++) {
        const uint64_t races = run_races(run);
        run_batch(run, cycle, remaining);
        remaining = (run_races(run) - races) / 2;
    }
}

static void *map(size_t len)
{
    void *const addr = mmap(NULL, len, READ_WRITE, ANONYMOUS, -1, 0);
    return addr == MAP_FAILED ? NULL : addr;
}

static void *map_raw(size_t len)
{
    void *const addr = raw_mmap(NULL, len, ANONYMOUS);
    return addr == MAP_FAILED ? NULL : addr;
}

static void *allocate(size_t len)
{
    (void)len;
    return malloc(CHUNK_BYTES);
}

static int release(void *addr, size_t len)
{
    (void)len;
    free(addr);
    return 0;
}

static void with_libc(struct run *run)
{
    run_race(run, &(struct cycle){.take = map, .give_back = munmap});
}

static void with_malloc(struct run *run)
{
    run_tune_malloc(run, CHUNK_BYTES / 2, CHUNK_BYTES / 2);
    run_race(run, &(struct cycle){.take = allocate, .give_back = release});
}

/* This runs before the monitor starts, so that the event thread shares the CPU too. */
static void keep_to_one_cpu(struct run *run)
{
    const int cpu = sched_getcpu();
    run_need(run, cpu >= 0, "sched_getcpu");
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(cpu, &one);
    run_need(run, sched_setaffinity(0, sizeof one, &one) == 0, "sched_setaffinity");
}

static void with_yields(struct run *run)
{
    run_race(run, &(struct cycle){.take = map, .give_back = munmap, .yields = true});
}

static void with_raw_unmap(struct run *run)
{
    run_race(run, &(struct cycle){.take = map, .give_back = raw_munmap});
}

static void with_no_libc(struct run *run)
{
    run_race(run, &(struct cycle){.take = map_raw, .give_back = raw_munmap});
}

const struct scenario threaded_scenarios[] = {
    {"threads-munmap", "threads", "four threads map, use and unmap", .replace = with_libc,
     .threaded = true},
    {"threads-free", "threads", "four threads malloc, use and free", .replace = with_malloc,
     .threaded = true},
    {"threads-one-cpu", "threads", "they map and unmap on one CPU, with yields",
     .prepare = keep_to_one_cpu, .replace = with_yields, .threaded = true},
    {"threads-asm", "threads", "they unmap in inline assembly", .replace = with_raw_unmap,
     .threaded = true},
    {"threads-no-libc", "threads", "they map and unmap in inline assembly", .replace = with_no_libc,
     .threaded = true, .beyond_auto = true},
    {0},
};
