/* SPDX-License-Identifier: MIT */
/* Hits on one thread. */
#include <unistd.h>

#include "rows.h"

enum { SHORT_PICKS = 1 << 12 };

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
    /* The first request for a page of a small region has to search. */
    subject_expect_fast_hits(cache, len < REGION ? count : 0);
    return best;
}

double hit_one(size_t rounds)
{
    return hits_among(1, REGION, rounds);
}

double hit_thousand(size_t rounds)
{
    return hits_among(1000, REGION, rounds);
}

double hit_part(size_t rounds)
{
    return hits_among(1000, PAGE, rounds);
}

double hit_many(size_t rounds)
{
    return hits_among(100000, REGION, rounds);
}

/* What a get and a put would cost if they did nothing. */
double two_calls(size_t rounds)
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

enum pool { PRIVATE_POOL, SHARED_POOL, SHARED_ARENA };

static char *map_memfd(size_t size)
{
    const int file = memfd_create("pool", 0);
    char *const memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (ftruncate(file, (off_t)size) != 0 || memory == MAP_FAILED)
        die("cannot map a memfd");
    return memory;
}

/* Slices of 512 bytes to 128 KiB, in pools that lie end to end. Each round draws new ones. */
static double slices_of(size_t pools, size_t pool_size, enum pool kind, size_t rounds)
{
    static struct {
        char *addr;
        size_t len;
    } picks[SHORT_PICKS];
    setenv("PINDOWN_SHARED", kind == SHARED_POOL ? "trust" : "auto", 1);
    subject *const cache = subject_open(0);
    char *const memory = (kind == PRIVATE_POOL ? map : map_memfd)(pools * pool_size);
    if (kind == SHARED_ARENA)
        subject_add_arena(cache, memory, pool_size);
    for (size_t i = 0; i < pools; i++)
        subject_use(cache, memory + i * pool_size, pool_size);
    uint64_t seed = 1;
    double best = 0;
    for (size_t round = 0; round < rounds; round++) {
        double spent = 0;
        for (size_t done = 0; done < PICKS; done += SHORT_PICKS) {
            for (size_t i = 0; i < SHORT_PICKS; i++) {
                picks[i].len = (size_t)512 << next_random(&seed) % 9;
                picks[i].addr = memory + next_random(&seed) % pools * pool_size +
                                next_random(&seed) * 512 % (pool_size - picks[i].len);
            }
            const double start = now_ns();
            for (size_t i = 0; i < SHORT_PICKS; i++)
                subject_use(cache, picks[i].addr, picks[i].len);
            spent += now_ns() - start;
        }
        keep_least(&best, now_ns() - spent, PICKS);
    }
    expect_pins(pools);
    subject_expect_fast_hits(cache, 0);
    return best;
}

double hit_slices(size_t rounds)
{
    return slices_of(1, (size_t)8 << 30, PRIVATE_POOL, rounds);
}

double hit_pools(size_t rounds)
{
    return slices_of(16, ((size_t)4 << 20) + 5 * PAGE, PRIVATE_POOL, rounds);
}

double hit_shared(size_t rounds)
{
    return slices_of(1, (size_t)8 << 30, SHARED_POOL, rounds);
}

/* It is smaller, since all of an arena is faulted in. */
double hit_arena(size_t rounds)
{
    return slices_of(1, (size_t)256 << 20, SHARED_ARENA, rounds);
}

/* The figure is for each element. */
double hit_list(size_t rounds)
{
    enum { REGIONS = 1000 };
    static struct iovec list[SHORT_PICKS];
    subject *const cache = subject_open(0);
    char *const memory = map(REGIONS * STRIDE);
    fill(cache, memory, REGIONS);
    uint64_t seed = 1;
    for (size_t i = 0; i < SHORT_PICKS; i++)
        list[i] = (struct iovec){memory + next_random(&seed) % REGIONS * STRIDE, REGION};
    double best = 0;
    for (size_t round = 0; round < rounds; round++) {
        const double start = now_ns();
        for (size_t done = 0; done < PICKS; done += LIST_LENGTH)
            subject_use_list(cache, &list[done % SHORT_PICKS]);
        keep_least(&best, start, PICKS);
    }
    expect_pins(REGIONS);
    subject_expect_fast_hits(cache, 0);
    return best;
}

/* Inline, so that the loop calls "use" directly. */
static inline __attribute__((always_inline)) double
hits_by(subject *cache, void (*use)(subject *cache, void *addr, size_t len), size_t rounds)
{
    char *const memory = map(REGION);
    fill(cache, memory, 1);
    double best = 0;
    for (size_t round = 0; round < rounds; round++) {
        const double start = now_ns();
        for (size_t i = 0; i < PICKS; i++)
            use(cache, memory, REGION);
        keep_least(&best, start, PICKS);
    }
    expect_pins(1);
    subject_expect_fast_hits(cache, 0);
    return best;
}

double hit_with_flags(size_t rounds)
{
    return hits_by(subject_open(0), subject_use_with_flags, rounds);
}

double hit_with_identify(size_t rounds)
{
    return hits_by(subject_open_identifying(), subject_use_identifying, rounds);
}

enum { BUFFERS = 64, MOST_IN_FLIGHT = 1024 };

struct traffic {
    size_t in_flight;
    bool shuffled;     /* any reference may be the next to be put, and not the oldest */
    size_t held_apart; /* further references, which are never put */
};

/* Each step puts one reference, and gets another in its place. */
static double in_flight(struct traffic traffic, size_t rounds)
{
    static subject_ref *refs[MOST_IN_FLIGHT];
    static struct {
        subject_ref **place;
        char *addr;
    } steps[16 * MOST_IN_FLIGHT];
    const size_t count = sizeof steps / sizeof *steps;
    subject *const cache = subject_open(0);
    char *const memory = map(BUFFERS * STRIDE);
    fill(cache, memory, BUFFERS);
    uint64_t seed = 1;
    for (size_t i = 0; i < count; i++) {
        steps[i].place = &refs[(traffic.shuffled ? next_random(&seed) : i) % traffic.in_flight];
        steps[i].addr = memory + next_random(&seed) % BUFFERS * STRIDE;
    }
    for (size_t i = 0; i < traffic.in_flight; i++) {
        subject_get(cache, memory, REGION, &refs[i]);
        subject_ref *for_ever;
        if (i % 7 == 0 && i / 7 < traffic.held_apart)
            subject_get(cache, memory, REGION, &for_ever);
    }
    double best = 0;
    for (size_t round = 0; round < rounds; round++) {
        const double start = now_ns();
        for (size_t done = 0; done < PICKS; done += count) {
            for (size_t i = 0; i < count; i++) {
                subject_ref **const place = steps[i].place;
                subject_put(cache, *place);
                subject_get(cache, steps[i].addr, REGION, place);
            }
        }
        keep_least(&best, start, PICKS);
    }
    expect_pins(BUFFERS);
    subject_expect_fast_hits(cache, 0);
    return best;
}

double in_flight_64(size_t rounds)
{
    return in_flight((struct traffic){.in_flight = 64}, rounds);
}

double in_flight_1024(size_t rounds)
{
    return in_flight((struct traffic){.in_flight = 1024}, rounds);
}

double in_flight_shuffled(size_t rounds)
{
    return in_flight((struct traffic){.in_flight = 1024, .shuffled = true}, rounds);
}

double in_flight_beside_held(size_t rounds)
{
    return in_flight((struct traffic){.in_flight = 64, .held_apart = 8}, rounds);
}
