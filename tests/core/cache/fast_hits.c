/* SPDX-License-Identifier: MIT */
/*
 * Tests that hits stay on the fast path under realistic traffic (many references in flight, puts on
 * other threads, slices of large buffers), and that what is in flight stays pinned.
 */
#include "recorder.h"

#include <sched.h>
#include <stdlib.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
enum { BUFFERS = 16, MOST = 20000 };

static char *buffers;
static struct pindown_ref *refs[MOST];
static struct pindown_stats before;
static uint64_t seed = 1;

/* A thread's first hit is slow, since that is when it gets its slots. */
static void open_and_warm(void)
{
    recorder.options.max_bytes = SIZE_MAX;
    open_cache(PINDOWN_MONITOR_AUTO);
    struct pindown_monitor_info info = {.size = sizeof info};
    CHECK_OK(pindown_describe(cache, &info));
    if (info.uses & PINDOWN_USES_PROBE)
        test_skip("%s", info.why);
    buffers = map_pages(2 * BUFFERS);
    for (size_t i = 0; i <= BUFFERS; i++)
        use(buffers + i % BUFFERS * 2 * page, page, 0);
    before = stats();
}

static void check_all_fast(size_t hits)
{
    const struct pindown_stats now = stats();
    CHECK_EQ(now.misses, before.misses);
    CHECK_EQ(now.slow_hits, before.slow_hits);
    CHECK_EQ(now.fast_hits - before.fast_hits, hits);
    before = now;
}

static struct pindown_ref *hold_any(void)
{
    return hold(buffers + test_random(&seed) % BUFFERS * 2 * page, page, 0);
}

static void hold_many(size_t count)
{
    for (size_t i = 0; i < count; i++)
        refs[i] = hold_any();
}

static void put_many(size_t count)
{
    for (size_t i = 0; i < count; i++) {
        CHECK(pin_of(refs[i])->live);
        pindown_put(refs[i]);
    }
}

/* Each step puts one of the references in flight, and gets another in its place. */
static void turn_over(size_t in_flight, size_t steps, bool in_order)
{
    for (size_t i = 0; i < steps; i++) {
        struct pindown_ref **const place = &refs[(in_order ? i : test_random(&seed)) % in_flight];
        pindown_put(*place);
        *place = hold_any();
    }
}

/* Invalidates everything, and checks that each registration ends at its last put and not before. */
static void check_drains(size_t count)
{
    size_t holders[BUFFERS] = {0};
    for (size_t i = 0; i < count; i++)
        holders[pin_of(refs[i]) - recorder.pins]++;
    CHECK_OK(pindown_invalidate(cache, buffers, 2 * BUFFERS * page));
    for (size_t i = 0; i < count; i++) {
        const struct pin *const pin = pin_of(refs[i]);
        pindown_put(refs[i]);
        CHECK_EQ(pin->live, --holders[pin - recorder.pins] > 0);
    }
    CHECK_EQ(recorder.live, 0);
    CHECK_OK(pindown_close(cache));
}

static const char *const orders[] = {"random", "in-order", NULL};

TEST_EACH(any_number_of_references_in_flight_are_fast, orders)
{
    static const size_t depths[] = {2, 31, 32, 33, 64, 1024, MOST, 3};
    open_and_warm();
    for (size_t i = 0; i < sizeof depths / sizeof *depths; i++) {
        hold_many(depths[i]);
        turn_over(depths[i], 3 * MOST, variant);
        check_all_fast(depths[i] + 3 * MOST);
        put_many(depths[i]);
    }
    hold_many(1024);
    turn_over(1024, MOST, variant);
    check_drains(1024);
}

TEST(references_that_are_held_for_ever_slow_no_other)
{
    enum { TRAFFIC = 64, FOR_EVER = 200 };
    open_and_warm();
    hold_many(TRAFFIC);
    for (size_t i = 0; i < FOR_EVER; i++) {
        refs[TRAFFIC + i] = hold_any();
        turn_over(TRAFFIC, i < FOR_EVER / 2 ? 0 : 100, true);
    }
    turn_over(TRAFFIC, MOST, true);
    check_all_fast(TRAFFIC + FOR_EVER + FOR_EVER / 2 * 100 + MOST);
    check_drains(TRAFFIC + FOR_EVER);
}

static void *put_thousand(void *arg)
{
    put_many(1000);
    return arg;
}

TEST(gets_are_fast_when_another_thread_puts)
{
    open_and_warm();
    for (unsigned round = 0; round < 20; round++) {
        hold_many(1000);
        thread_join(thread_start(put_thousand, NULL));
    }
    check_all_fast(20 * 1000);
    check_drains(0);
}

enum { QUEUE = 256 };
static _Atomic size_t got, put;

static void *put_as_they_come(void *arg)
{
    for (size_t i = 0; i < MOST; put = ++i) {
        while (got == i)
            sched_yield();
        CHECK(pin_of(refs[i])->live);
        pindown_put(refs[i]);
    }
    return arg;
}

static void *invalidate_meanwhile(void *arg)
{
    for (size_t i = 0; i < MOST; i += 100) {
        while (got < i)
            sched_yield();
        CHECK_OK(pindown_invalidate(cache, buffers + i % BUFFERS * 2 * page, page));
    }
    return arg;
}

TEST(gets_puts_and_scans_may_run_on_three_threads_at_once)
{
    open_and_warm();
    const pthread_t putter = thread_start(put_as_they_come, NULL);
    const pthread_t reaper = thread_start(invalidate_meanwhile, NULL);
    for (size_t i = 0; i < MOST; got = ++i) {
        while (i - put == QUEUE)
            sched_yield();
        refs[i] = hold_any();
    }
    thread_join(putter);
    thread_join(reaper);
    CHECK_OP(stats().fast_hits, >, MOST / 2);
    CHECK_OP(stats().invalidations, >, 0);
    check_drains(0);
}

static void *hold_most(void *arg)
{
    hold_many(MOST);
    return arg;
}

static void *use_some(void *arg)
{
    for (size_t i = 0; i < MOST; i++)
        pindown_put(hold_any());
    return arg;
}

TEST(a_full_ring_outlives_its_thread_and_serves_the_next)
{
    open_and_warm();
    thread_join(thread_start(hold_most, NULL));
    CHECK_OK(pindown_trim(cache));
    thread_join(thread_start(use_some, NULL));
    before.slow_hits += 2; /* each thread's first hit */
    check_all_fast(2 * MOST - 2);
    check_drains(MOST);
}

TEST(a_child_ignores_a_full_ring_and_fills_its_own)
{
    recorder.backend.flags = PINDOWN_BACKEND_FORK_SAFE;
    open_and_warm();
    hold_many(1000);
    const pid_t child = child_start();
    if (child == 0) {
        static struct pindown_ref *inherited[1000];
        memcpy(inherited, refs, sizeof inherited);
        for (size_t i = 0; i <= BUFFERS; i++)
            use(buffers + i % BUFFERS * 2 * page, page, 0);
        before = stats();
        hold_many(1000);
        check_all_fast(1000);
        for (size_t i = 0; i < 1000; i++)
            pindown_put(inherited[i]);
        CHECK_OK(pindown_trim(cache));
        CHECK_EQ(stats().regions, BUFFERS);
        put_many(1000);
        CHECK_OK(pindown_close(cache));
        child_done();
    }
    child_wait(child);
    check_drains(1000);
}

/*
 * Puts references that a scan has counted as held. No later get reuses their slots, so the counts
 * stay too high.
 */
static void put_after_a_scan(void)
{
    hold_many(1000);
    CHECK_OK(pindown_trim(cache));
    CHECK_EQ(recorder.live, BUFFERS);
    put_many(1000);
}

static int note_held(void *held, const struct pindown_entry *entry)
{
    *(size_t *)held += !!(entry->flags & PINDOWN_ENTRY_HELD);
    return 0;
}

static const char *const askers[] = {"invalidate", "trim", "list", "close", NULL};

TEST_EACH(an_entry_is_idle_once_its_references_in_flight_are_put, askers)
{
    open_and_warm();
    put_after_a_scan();
    size_t held = 0;
    CHECK_OK(variant == 0   ? pindown_invalidate(cache, buffers, 2 * BUFFERS * page)
             : variant == 1 ? pindown_trim(cache)
             : variant == 2 ? pindown_list(cache, note_held, &held)
                            : pindown_close(cache));
    CHECK_EQ(variant == 2 ? held : recorder.live, 0);
}

TEST(an_entry_that_was_in_flight_is_evicted_in_its_turn)
{
    enum { MISSES = 200 };
    recorder.options.max_regions = 2 * BUFFERS;
    open_and_warm();
    put_after_a_scan();
    char *const others = map_pages(2 * MISSES);
    for (size_t i = 0; i < MISSES; i++)
        use(others + 2 * i * page, page, 0);
    for (size_t i = 0; i < BUFFERS; i++)
        CHECK(!recorder.pins[i].live);
}

static char *map_bytes(size_t size)
{
    return map_pages_as(size / page + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE);
}

/* One slice in eight touches an end of the pool. */
static void use_slice(const struct pin *pool, unsigned access)
{
    const size_t len = (size_t)512 << test_random(&seed) % 9, most = pool->len - len;
    const uint64_t lot = test_random(&seed) % 16;
    const size_t offset = lot < 2 ? lot * most : test_random(&seed) % most;
    CHECK(use(pool->addr + offset, len, access) == pool);
}

TEST(slices_of_8_gib_are_fast_from_the_first)
{
    open_and_warm();
    const size_t size = 8192 * MIB;
    const struct pin *const pool = use(map_bytes(size), size, PINDOWN_LOCAL_WRITE);
    before = stats();
    for (size_t i = 0; i < MOST; i++)
        use_slice(pool, i % 2 ? PINDOWN_LOCAL_WRITE : 0);
    check_all_fast(MOST);
}

TEST(slices_of_a_small_buffer_are_fast_after_one_search)
{
    open_and_warm();
    const size_t size = 768 * KIB;
    const struct pin *const buffer = use(map_bytes(size), size, 0);
    use(buffer->addr + size / 2, 1, 0);
    use(buffer->addr + size / 2, 64 * KIB, 0);
    before = stats();
    for (size_t i = 0; i < MOST; i++)
        use_slice(buffer, 0);
    check_all_fast(MOST);
}

TEST(slices_of_pools_that_lie_end_to_end_are_fast_with_any_rights)
{
    static const size_t sizes[] = {MIB,      MIB,      MIB + 192 * KIB, 2 * MIB,  15 * MIB,
                                   16 * MIB, 17 * MIB, 3 * MIB,         64 * MIB, 33 * MIB};
    enum {
        POOLS = sizeof sizes / sizeof *sizes,
        BOTH = PINDOWN_REMOTE_READ | PINDOWN_REMOTE_WRITE
    };
    open_and_warm();
    const struct pin *local[POOLS], *remote[POOLS];
    char *next = map_bytes(160 * MIB) + 3 * page;
    for (size_t i = 0; i < POOLS; next += sizes[i++]) {
        local[i] = use(next, sizes[i], PINDOWN_LOCAL_WRITE);
        remote[i] = pin_of(hold(next, sizes[i], BOTH));
    }
    before = stats();
    for (size_t i = 0; i < MOST; i++) {
        use_slice(local[i % POOLS], 0);
        use_slice(local[i % POOLS], PINDOWN_LOCAL_WRITE);
        use_slice(remote[i % POOLS], BOTH);
        use_slice(remote[i % POOLS], BOTH | PINDOWN_LOCAL_WRITE);
    }
    check_all_fast(4 * MOST);
}

static const char *const pool_sizes[] = {"2-mib", "32-mib", NULL};

TEST_EACH(a_pools_hints_serve_nothing_beyond_it, pool_sizes)
{
    open_and_warm();
    const size_t size = variant ? 32 * MIB : 2 * MIB;
    char *const memory = map_bytes(size + 3 * MIB);
    char *const start = memory + MIB + (MIB / 2 - (uintptr_t)memory) % MIB;
    const struct pin *const pool = use(start, size, 0);
    CHECK(!cached(start - 1, 2, 0) && !cached(start + size - 1, 2, 0));
    CHECK(!cached(start + MIB, 1, PINDOWN_LOCAL_WRITE));
    CHECK(!cached(start + MIB, 1, PINDOWN_REMOTE_READ));

    const struct pin *const ahead = use(start - page, page, 0);
    const struct pin *const behind = use(start + size, page, 0);
    before = stats();
    for (size_t i = 0; i < 100; i++) {
        CHECK(use(start - page, page, 0) == ahead && use(start + size, page, 0) == behind);
        use_slice(pool, 0);
    }
    check_all_fast(300);

    replace_pages(start + size - page, page);
    for (size_t offset = 0; offset < size; offset += MIB / 2)
        CHECK(!cached(start + offset, 1, 0));
}

TEST(large_exports_that_overlap_are_both_fast)
{
    open_and_warm();
    char *const memory = map_bytes(6 * MIB);
    /* The warm-up has two misses, and at most one search of the index for each entry. */
    for (size_t i = 0; i < 4; i++)
        use(memory + i % 2 * MIB, 4 * MIB, PINDOWN_REMOTE_READ);
    before = stats();
    for (size_t i = 0; i < 100; i++)
        use(memory + i % 2 * MIB, 4 * MIB, PINDOWN_REMOTE_READ);
    check_all_fast(100);
}

TEST(gets_with_request_flags_are_fast)
{
    static const unsigned flags[] = {PINDOWN_REQUEST_LOOKUP, PINDOWN_REQUEST_SHARED,
                                     PINDOWN_REQUEST_LOOKUP | PINDOWN_REQUEST_SHARED};
    open_and_warm();
    for (size_t i = 0; i < 300; i++)
        refs[i] = hold_with(buffers, page, 0, flags[i % 3]);
    check_all_fast(300);
    put_many(300);
    CHECK(pin_of(hold_with(buffers, page, 0, PINDOWN_REQUEST_EXACT)) != recorder.pins);
}

TEST(shared_memory_is_fast_for_those_who_vouch_and_checked_for_others)
{
    open_and_warm();
    char *const shared = map_pages_as(1, PROT_READ | PROT_WRITE, MAP_SHARED);
    pindown_put(hold_with(shared, page, 0, PINDOWN_REQUEST_SHARED));
    before = stats();
    for (size_t i = 0; i < 100; i++)
        pindown_put(hold_with(shared, page, 0, PINDOWN_REQUEST_SHARED));
    check_all_fast(100);
    CHECK(cached(shared, page, 0));
    CHECK_EQ(stats().slow_hits, before.slow_hits + 1);
}

static size_t questions;
static int answer = -ENOENT;
static void (*while_asked)(void);

static int identify(void *ctx, const void *addr, struct pindown_allocation *allocation)
{
    (void)ctx;
    questions++;
    if (while_asked)
        while_asked();
    *allocation = (struct pindown_allocation){(void *)addr, page, 7};
    return answer;
}

TEST(host_memory_is_fast_in_a_cache_that_identifies)
{
    recorder.options.identify = identify;
    open_and_warm();
    questions = 0;
    hold_many(1000);
    pindown_put(hold_with(buffers, page, 0, PINDOWN_REQUEST_LOOKUP));
    check_all_fast(1001);
    CHECK_EQ(questions, 1001);
}

static void replace_first_buffer(void)
{
    replace_pages(buffers, page);
}

TEST(identify_is_asked_once_by_a_get_that_goes_on_to_the_slow_path)
{
    recorder.options.identify = identify;
    open_and_warm();
    struct pindown_ref *ref;
    questions = 0;
    CHECK_EQ(pindown_get(cache, NULL, page, 0, &ref), -EINVAL);
    CHECK_EQ(pindown_get(cache, buffers, 0, 0, &ref), -EINVAL);
    CHECK_EQ(pindown_get(cache, buffers, SIZE_MAX, 0, &ref), -EINVAL);
    CHECK_EQ(questions, 0);

    while_asked = replace_first_buffer;
    CHECK(use(buffers, page, 0) != recorder.pins);
    while_asked = NULL;
    answer = -EIO;
    CHECK_FAILS(pindown_get(cache, buffers, page, 0, &ref), -EIO, "identify");
    answer = 0;
    CHECK(use(buffers, page, 0)->flags & PINDOWN_REQUEST_DEVICE);
    CHECK_EQ(questions, 3);
}
