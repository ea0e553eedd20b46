/* SPDX-License-Identifier: MIT */
/*
 * Tests how cost grows with many entries, large entries, and many references, threads and caches.
 */
#include "growth.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

static void many_regions(struct pindown_cache *cache, size_t count)
{
    char *const array = map(pages(count));
    for (size_t i = 0; i < count; i++)
        CHECK(!touch(cache, array + pages(i), pages(1)));
    for (size_t i = 0; i < count; i++)
        CHECK(touch(cache, array + pages(i * 7919 % count), pages(1)));
    note_peak();
    /*
     * The cost of a release must depend on the entries that it overlaps, not on all that are
     * cached.
     */
    for (size_t i = 0; i < count; i += 200) {
        CHECK_EQ(madvise(array + pages(i), pages(1), MADV_DONTNEED), 0);
        CHECK(!touch(cache, array + pages(i), pages(1)));
        unmap(map(pages(1)), pages(1));
    }
    CHECK_EQ(counted_live(), count);
    map_at(array, pages(count));
    CHECK(!touch(cache, array + pages(count / 2), pages(1)));
}

TEST_EACH_FOR(a_million_regions, detecting_monitors, 250)
{
    measure_growth(&(struct workload){"regions", many_regions, 1000000, 512}, variant);
}

/* Exports are never merged, so here one page has very many entries. */
static void many_exports(struct pindown_cache *cache, size_t count)
{
    char *const array = map(count * 64);
    for (size_t i = 0; i < 2 * count; i++) {
        struct pindown_ref *ref;
        CHECK_OK(pindown_get(cache, array + i % count * 64, 64, PINDOWN_REMOTE_READ, &ref));
        pindown_put(ref);
    }
    CHECK_EQ(counted_pins(), count);
    note_peak();
}

TEST_EACH_FOR(small_exports_that_share_pages, detecting_monitors, 250)
{
    measure_growth(&(struct workload){"exports", many_exports, 50000, 512}, variant);
}

static void one_region(struct pindown_cache *cache, size_t mib)
{
    const size_t size = mib << 20;
    char *const array = map(size);
    uint64_t random = 1;
    for (int round = 0; round < 2; round++) {
        CHECK(!touch(cache, array, size));
        for (size_t i = 0; i < mib / 4; i++)
            CHECK(touch(cache, array + test_random(&random) % (size - 8), 8));
        if (round == 0)
            note_peak();
        CHECK_EQ(madvise(array + size - pages(1), pages(1), MADV_DONTNEED), 0);
    }
    unmap(array, size);
}

TEST_EACH_FOR(one_region_of_64_gib, detecting_monitors, 250)
{
    /* The 16 bytes allow a hint for each MiB, with room to spare. */
    measure_growth(&(struct workload){"MiB", one_region, 64 << 10, 16}, variant);
}

static void many_references(struct pindown_cache *cache, size_t count)
{
    char *const array = map(pages(count + 1)), *const spare = array + pages(count);
    struct pindown_ref **const refs = (struct pindown_ref **)map(count * sizeof(void *));
    /* Half of the references are to one entry, and the rest to one entry each. */
    for (size_t i = 0; i < count; i++)
        refs[i] = hold(cache, array + pages(i % 2 ? i : 0), 8);
    note_peak();
    /* Finding the one idle entry must not mean looking at every held one each time. */
    for (size_t i = 0; i < count / 100; i++) {
        CHECK(!touch(cache, spare, 8));
        CHECK_OK(pindown_invalidate(cache, spare, 8));
    }
    /* Nor may dead entries that are still held be looked at again and again. */
    map_at(array, pages(count));
    for (size_t i = 0; i < count / 100; i++) {
        CHECK(!touch(cache, spare, 8));
        map_at(spare, pages(1));
    }
    CHECK_OK(pindown_trim(cache));
    CHECK_EQ(counted_live(), count / 2 + 1);
    for (size_t i = 0; i < count; i++)
        pindown_put(refs[i]);
    CHECK_EQ(counted_live(), 0);
}

TEST_EACH_FOR(a_hundred_thousand_references_on_one_thread, detecting_monitors, 250)
{
    measure_growth(&(struct workload){"references", many_references, 100000, 512}, variant);
}

/* Like many_references(), but every reference is a hit, and so has a slot. */
static void many_in_flight(struct pindown_cache *cache, size_t count)
{
    char *const array = map(pages(count + 1)), *const spare = array + pages(count);
    struct pindown_ref **const refs = (struct pindown_ref **)map(count * sizeof(void *));
    for (size_t i = 0; i < count; i++) {
        touch(cache, array + pages(i), 8);
        refs[i] = hold(cache, array + pages(i), 8);
    }
    note_peak();
    for (size_t i = 0; i < count / 10; i++) {
        CHECK(!touch(cache, spare, 8) && touch(cache, spare, 8));
        CHECK_OK(pindown_invalidate(cache, spare, 8));
    }
    CHECK_OK(pindown_invalidate(cache, array, pages(count)));
    for (size_t i = 0; i < count; i++) {
        CHECK_EQ(counted_live(), count - i);
        pindown_put(refs[i * 7919 % count]);
    }
}

TEST_EACH_FOR(a_hundred_thousand_hits_in_flight, detecting_monitors, 250)
{
    measure_growth(&(struct workload){"hits", many_in_flight, 100000, 512}, variant);
}

static struct {
    struct pindown_cache *cache;
    char *page;
    pthread_barrier_t all_here, may_go;
} shared;

static void *visit(void *wait)
{
    CHECK(touch(shared.cache, shared.page, 8));
    struct pindown_ref *const ref = hold(shared.cache, shared.page, 8);
    if (wait) {
        pthread_barrier_wait(&shared.all_here);
        pthread_barrier_wait(&shared.may_go);
    }
    return ref;
}

static void share(struct pindown_cache *cache)
{
    shared.cache = cache;
    shared.page = map_apart(pages(1));
    touch(cache, shared.page, 8);
}

/* Each reference outlives the thread that got it. */
static void join_and_put(pthread_t thread)
{
    void *ref;
    CHECK_EQ(pthread_join(thread, &ref), 0);
    pindown_put(ref);
}

static void threads_in_turn(struct pindown_cache *cache, size_t count)
{
    share(cache);
    for (size_t i = 0; i < count; i++) {
        join_and_put(thread_start(visit, NULL));
        CHECK_OK(pindown_trim(cache));
        CHECK(!touch(cache, shared.page, 8));
    }
    note_peak();
    struct pindown_stats stats = {.size = sizeof stats};
    CHECK_OK(pindown_stats(cache, &stats));
    CHECK_EQ(stats.hits, 2 * count);
}

TEST_EACH_FOR(a_thousand_threads_come_and_go, detecting_monitors, 250)
{
    measure_growth(&(struct workload){"threads", threads_in_turn, 1000, 0}, variant);
}

static void threads_at_once(struct pindown_cache *cache, size_t count)
{
    share(cache);
    pthread_barrier_init(&shared.all_here, NULL, (unsigned)count + 1);
    pthread_barrier_init(&shared.may_go, NULL, (unsigned)count + 1);
    pthread_t *const threads = (pthread_t *)map(count * sizeof *threads);
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 256 << 10);
    for (size_t i = 0; i < count; i++)
        if (pthread_create(&threads[i], &small, visit, cache) != 0)
            test_skip("this process may have only %zu threads", i);
    pthread_barrier_wait(&shared.all_here);
    note_peak();
    CHECK_OK(pindown_invalidate(cache, shared.page, 8));
    pthread_barrier_wait(&shared.may_go);
    for (size_t i = 0; i < count; i++) {
        CHECK_EQ(counted_live(), 1);
        join_and_put(threads[i]);
    }
    CHECK_EQ(counted_live(), 0);
}

TEST_EACH_FOR(ten_thousand_threads_hold_one_dead_entry, detecting_monitors, 250)
{
    /* Nearly all of the six pages for each thread are its stack. */
    measure_growth(&(struct workload){"threads", threads_at_once, 10000, pages(6)}, variant);
}

static struct pindown_stats counters(void)
{
    struct pindown_stats stats = {.size = sizeof stats};
    CHECK_OK(pindown_stats(shared.cache, &stats));
    return stats;
}

static const char *const small_table[] = {"small-table", NULL};

TEST_EACH_FOR(references_past_the_last_slot_are_counted_and_spare_other_threads, small_table, 250)
{
    enum { HELD = 1000000, PROMISED = 300000 };
    set_limit(RLIMIT_AS, 384 << 20);
    share(counting_open(PINDOWN_MONITOR_MANUAL));
    struct pindown_ref **const refs = (struct pindown_ref **)map(HELD * sizeof(void *));
    for (size_t i = 0; i < HELD; i++)
        refs[i] = hold(shared.cache, shared.page, 8);
    const struct pindown_stats full = counters();
    CHECK_OP(full.fast_hits, >=, PROMISED);
    CHECK_OP(full.slow_hits, >, HELD / 2);
    struct pindown_monitor_info info = {.size = sizeof info};
    CHECK_OK(pindown_describe(shared.cache, &info));
    CHECK(strstr(info.why, "hold fewer references"));

    join_and_put(thread_start(visit, NULL));
    CHECK_EQ(counters().fast_hits, full.fast_hits + 1);
    CHECK_OK(pindown_invalidate(shared.cache, shared.page, 8));
    for (size_t i = 0; i < HELD; i++) {
        CHECK_EQ(counted_live(), 1);
        pindown_put(refs[i * 7919 % HELD]);
    }
    CHECK_EQ(counted_live(), 0);
}

TEST_EACH_FOR(two_thousand_caches_and_then_a_refusal, detecting_monitors, 250)
{
    enum { PROMISED = 2000, BEYOND = 2 * PROMISED, PER_CACHE = 2, PER_PROCESS = 32 };
    struct fixture *const fixtures = (struct fixture *)map(BEYOND * sizeof *fixtures);
    /*
     * These are mapped before the count is taken. Pages mapped between the caches would merge with
     * their neighbours or not, by chance.
     */
    char *const buffers = map_apart(pages(BEYOND)), *const page = map_apart(pages(1));
    const size_t mappings = count_mappings();
    size_t count = 0;
    int error = 0;
    for (; count < BEYOND; count++) {
        fixtures[count].pins_nothing = true;
        if (count == 0)
            fixture_open(&fixtures[count], variant);
        else if ((error = fixture_try_open(&fixtures[count], variant)))
            break;
        pindown_put(fixture_get(&fixtures[count], buffers + pages(count), 8, 0));
    }
    CHECK_EQ(error, -EMFILE);
    CHECK_OP(count, >=, PROMISED);
    CHECK_OP(count_mappings(), <=, mappings + PER_CACHE * count + PER_PROCESS);
    for (size_t i = 0; i < count; i += 10)
        fixture_use(&fixtures[i], page, 8);
    map_at(page, pages(1));
    for (size_t i = 0; i < count; i++) {
        CHECK(i % 10 || !fixture_use(&fixtures[i], page, 8));
        fixture_close(&fixtures[i]);
    }
    fixture_open(&fixtures[0], variant);
    fixture_expect_working(&fixtures[0]);
}

static int export_piece(struct pindown_cache *cache, char *array, size_t piece,
                        struct pindown_ref **ref)
{
    return pindown_get(cache, array + piece * 256, 256, PINDOWN_REMOTE_READ, ref);
}

static const char *const tables[] = {"small-table", "whole-table", NULL};

/* A limited address space gets a smaller table. */
TEST_EACH_FOR(a_full_table_refuses_while_all_is_held_and_evicts_otherwise, tables, 250)
{
    const size_t promised = variant ? 8000000 : 100000, beyond = 3 * promised;
    if (variant == 0)
        set_limit(RLIMIT_AS, 384 << 20);
    struct pindown_cache *const cache = counting_open(PINDOWN_MONITOR_AUTO);
    char *const array = map(2 * beyond * 256);
    struct pindown_ref **const refs = (struct pindown_ref **)map(beyond * sizeof(void *));
    size_t held = 0;
    int error;
    while ((error = export_piece(cache, array, held, &refs[held])) == 0)
        CHECK_OP(++held, <, beyond);
    printf("    %zu held: %s\n", held, pindown_last_error());
    CHECK_EQ(error, -ENOMEM);
    CHECK(strstr(pindown_last_error(), "ranges"));
    CHECK_OP(held, >=, promised);
    for (size_t i = 0; i < held; i++)
        pindown_put(refs[i]);
    for (size_t i = held; i < held + promised; i++) {
        CHECK_OK(export_piece(cache, array, i, refs));
        pindown_put(*refs);
    }
    CHECK_OP(counted_live(), <=, held);
    CHECK_OK(pindown_close(cache));
    CHECK_EQ(counted_live(), 0);
}
