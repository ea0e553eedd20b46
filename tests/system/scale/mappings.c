/* SPDX-License-Identifier: MIT */
/*
 * Tests processes with very many mappings. The kernel limits their number, and a userfaultfd
 * registration keeps neighbouring mappings from merging.
 */
#include "growth.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

static size_t map_limit(void)
{
    return read_number("/proc/sys/vm/max_map_count", "");
}

/* Every other page is read-only, so that there are as many mappings as pages. */
static char *map_striped(size_t count)
{
    if (count + 1000 > map_limit())
        test_skip("vm.max_map_count is below %zu", count + 1000);
    char *const array = map_apart(pages(count));
    for (size_t i = 1; i < count; i += 2)
        CHECK_EQ(mprotect(array + pages(i), pages(1), PROT_READ), 0);
    return array;
}

/* Each buffer had two gets. Each miss must either have left an entry or be counted as uncached. */
static void expect_the_rest_counted(struct pindown_cache *cache, size_t count, size_t hits)
{
    CHECK_EQ(uncached(cache, PINDOWN_UNCACHED_MAP_COUNT) + counted_live(), 2 * count - hits);
}

static void existing_mappings(struct pindown_cache *cache, size_t count)
{
    char *const array = map_striped(count);
    const size_t before = count_mappings();
    size_t hits = 0;
    for (size_t i = 0; i < count; i++) {
        CHECK(!touch(cache, array + pages(i), 8));
        hits += touch(cache, array + pages(i), 8);
    }
    note_peak();
    CHECK_OP(count_mappings(), <=, before + 16);
    expect_the_rest_counted(cache, count, hits);
    CHECK(hits == count || before > map_limit() / 2 || !has_maps_query());
    unmap(array, pages(count));
}

TEST_EACH_FOR(fifty_thousand_mappings, detecting_monitors, 250)
{
    measure_growth(&(struct workload){"mappings", existing_mappings, 50000, 1024}, variant);
}

/*
 * The striped mappings are made later, so they lie lower, and precede the array in /proc/self/maps.
 */
static void regions_behind_mappings(struct pindown_cache *cache, size_t count)
{
    char *const array = map_apart(pages(count));
    map_striped(count);
    for (size_t i = 0; i < count; i++) {
        CHECK(!touch(cache, array + pages(i), 8));
        CHECK(touch(cache, array + pages(i), 8));
    }
    note_peak();
}

TEST_EACH_FOR(an_older_kernels_list_is_read_for_a_mapping_not_for_a_miss, detecting_monitors, 250)
{
    deny_maps_query();
    measure_growth(&(struct workload){"regions", regions_behind_mappings, 20000, 1024}, variant);
}

static bool touch_shared(struct pindown_cache *cache, void *addr)
{
    const size_t pins = counted_pins();
    const struct pindown_request req = {sizeof req, addr, 8, 0, PINDOWN_REQUEST_SHARED};
    struct pindown_ref *ref;
    CHECK_OK(pindown_get_ex(cache, &req, &ref));
    pindown_put(ref);
    return counted_pins() == pins;
}

/* Without them, shared memory is checked only where PROCMAP_QUERY works. */
static bool has_hooks(struct pindown_cache *cache)
{
    struct pindown_monitor_info info = {.size = sizeof info};
    CHECK_OK(pindown_describe(cache, &info));
    return info.uses & PINDOWN_USES_HOOKS;
}

static char *share_at(void *addr, size_t len)
{
    CHECK(mmap(addr, len, READ_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == addr);
    return addr;
}

/* The pools and the private buffers must all be cached. Each small mapping may be. */
static void shared_behind_mappings(struct pindown_cache *cache, size_t count)
{
    enum { LAPS = 10 };
    const size_t len = pages(count);
    char *const small = map_apart(4 * len), *const segment = small + 3 * len;
    for (size_t i = 0; i < count; i++)
        share_at(small + pages(i), pages(1));
    char *const trusted = share_at(small + len, len), *const pool = share_at(small + 2 * len, len);
    CHECK(mremap(map_segment(len), len, len, MREMAP_MAYMOVE | MREMAP_FIXED, segment) == segment);
    const bool checks = has_hooks(cache);
    for (int lap = 0; lap < LAPS; lap++) {
        for (size_t at = 0; at < len; at += pages(1)) {
            CHECK_EQ(touch_shared(cache, trusted + at), lap > 0);
            CHECK_EQ(touch(cache, pool + at, 8), checks && lap > 0);
            touch(cache, small + at, 8);
            touch(cache, segment + at, 8);
        }
        char *const own = map_apart(pages(1));
        CHECK(!touch(cache, own, 8) && touch(cache, own, 8));
    }
    note_peak();
}

TEST_EACH_FOR(an_older_kernels_list_is_not_read_for_each_miss_in_shared_memory, detecting_monitors,
              250)
{
    deny_maps_query();
    measure_growth(&(struct workload){"mappings", shared_behind_mappings, 5000, 1024}, variant);
}

TEST_EACH(shared_memory_that_no_listing_can_have_leaves_private_memory_cached, detecting_monitors)
{
    deny_maps_query();
    struct pindown_cache *const cache = counting_open(variant);
    /*
     * Of 5,000 mappings, the first is private, the second comes and goes, and the last two pair up.
     */
    enum { MAPPINGS = 5000 };
    char *const own = map_striped(MAPPINGS), *const pair = own + pages(MAPPINGS - 2);
    share_at(pair, pages(1));
    share_at(pair + pages(1), pages(1));
    for (int i = 0; i < 300; i++) {
        CHECK(!touch(cache, share_at(own + pages(1), pages(1)), 8) &&
              !touch(cache, pair, pages(2)));
        map_at(own, pages(1));
        CHECK(!touch(cache, own, 8) && touch(cache, own, 8));
    }
}

TEST_EACH(private_memory_in_place_of_listed_shared_memory_comes_to_be_cached, detecting_monitors)
{
    enum { MAPPINGS = 200 };
    deny_maps_query();
    setenv("PINDOWN_SHARED", "never", 1);
    struct pindown_cache *const cache = counting_open(variant);
    char *const buffer = share_at(map_striped(MAPPINGS) + pages(MAPPINGS - 1), pages(1));
    for (int i = 0; i < 10; i++)
        CHECK(!touch(cache, buffer, 8));
    raw_replace(buffer, pages(1));
    size_t misses = 0;
    while (!touch(cache, buffer, 8))
        CHECK_OP(++misses, <, 10 * MAPPINGS);
    CHECK_OP(misses, >, MAPPINGS / 8);
}

TEST_EACH(a_long_list_is_read_only_so_often_and_a_busy_buffer_is_still_cached, detecting_monitors)
{
    enum { MAPPINGS = 10000, LINES_PER_MISS = 256, USED = 200 };
    deny_maps_query();
    struct pindown_cache *const cache = counting_open(variant);
    char *const last = map_striped(MAPPINGS) + pages(MAPPINGS - 1);
    for (size_t i = 1; i <= USED; i++)
        touch(cache, last - pages(i), 8);
    CHECK_OP(counted_live(), <, USED / 4);
    CHECK_EQ(uncached(cache, PINDOWN_UNCACHED_MAP_COUNT), USED - counted_live());
    for (size_t misses = 0; !touch(cache, last, 8); misses++)
        CHECK_OP(misses, <, 2 * MAPPINGS / LINES_PER_MISS);
}

/* Without a cache all of these would be one mapping. */
static void new_mappings(struct pindown_cache *cache, size_t count)
{
    size_t hits = 0;
    for (size_t i = 0; i < count; i++) {
        char *const page = map(pages(1));
        *page = 1;
        CHECK(!touch(cache, page, 8));
        hits += touch(cache, page, 8);
    }
    note_peak();
    CHECK_OP(count_mappings(), <=, map_limit() / 10 * 6);
    expect_the_rest_counted(cache, count, hits);
    CHECK(hits == count || hits > map_limit() / 3);
}

TEST_EACH_FOR(fifty_thousand_buffers_mapped_one_by_one, detecting_monitors, 250)
{
    measure_growth(&(struct workload){"buffers", new_mappings, 50000, pages(1) + 1024}, variant);
}

static bool hooks_in(struct pindown_cache *cache)
{
    struct pindown_monitor_info info = {.size = sizeof info};
    CHECK_OK(pindown_describe(cache, &info));
    return info.uses & PINDOWN_USES_HOOKS;
}

static void growing_break(struct pindown_cache *cache, size_t steps)
{
    const size_t before = count_mappings();
    size_t hits = 0;
    for (size_t i = 0; i < steps; i++) {
        char *const page = sbrk((intptr_t)pages(1));
        if (page == (char *)-1)
            test_skip("sbrk() fails");
        page[pages(1) - 1] = 1;
        touch(cache, page + pages(1) - 1, 1);
        hits += touch(cache, page + pages(1) - 1, 1);
    }
    note_peak();
    CHECK_OP(count_mappings(), <=, hooks_in(cache) ? before + 16 : map_limit() / 10 * 6);
    CHECK(hits == steps || (!hooks_in(cache) && (hits > map_limit() / 3 || !has_maps_query())));
}

TEST_EACH_FOR(the_break_grows_a_page_at_a_time, detecting_monitors, 250)
{
    measure_growth(&(struct workload){"steps", growing_break, 50000, pages(1) + 1024}, variant);
}

struct job {
    struct pindown_cache *cache;
    size_t steps;
};

static void *allocate_for_good(void *arg)
{
    const struct job *const job = arg;
    for (size_t i = 0; i < job->steps; i++) {
        char *const block = malloc(pages(1));
        CHECK(block);
        touch(job->cache, block, 8);
        CHECK(touch(job->cache, block, 8));
    }
    return NULL;
}

/* The malloc arena of a second thread grows by mprotect(), a page at a time. */
static void growing_arena(struct pindown_cache *cache, size_t steps)
{
    const size_t before = count_mappings();
    thread_join(thread_start(allocate_for_good, &(struct job){cache, steps}));
    note_peak();
    CHECK_OP(count_mappings(), <=, before + 16 + pages(steps) / (16 << 20));
}

TEST_EACH_FOR(a_threads_heap_grows_a_page_at_a_time, detecting_monitors, 250)
{
    measure_growth(&(struct workload){"steps", growing_arena, 20000, pages(1) + 1024}, variant);
}

/*
 * The program has used up all of its mappings. Gets must go on working, and caching must resume
 * once there is room.
 */
TEST_EACH_FOR(no_mapping_is_left, detecting_monitors, 250)
{
    const size_t count = map_limit() + 2;
    if (count > 1 << 18)
        test_skip("vm.max_map_count is too large to reach");
    struct fixture fixture = {0};
    fixture_open(&fixture, variant);
    char *const array = map_apart(pages(count)), *const buffer = map_apart(pages(200));
    fixture_expect_working(&fixture);
    size_t split = 1;
    while (mprotect(array + pages(split), pages(1), PROT_READ) == 0)
        split += 2;
    CHECK_EQ(errno, ENOMEM);
    for (size_t i = 0; i < 200; i++) {
        fixture_use(&fixture, buffer + pages(i), 8);
        CHECK_EQ(madvise(buffer + pages(i), pages(1), MADV_DONTNEED), 0);
        fixture_use(&fixture, buffer + pages(i), 8);
    }
    unmap(array, pages(count));
    size_t tries = 0;
    while (!fixture_use(&fixture, buffer, 8))
        CHECK_OP(++tries, <, count);
    fixture_close(&fixture);
}
