/* SPDX-License-Identifier: MIT */
/* The kernel allows a process only so many mappings, and a watch keeps neighbours from merging. */
#include "growth.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static size_t map_limit(void)
{
    return read_number("/proc/sys/vm/max_map_count", "");
}

/* Every other page, so that there are as many mappings as pages. */
static char *map_striped(size_t count)
{
    if (count + 1000 > map_limit())
        test_skip("vm.max_map_count is below %zu", count + 1000);
    char *const array = map_apart(pages(count));
    for (size_t i = 1; i < count; i += 2)
        CHECK_EQ(mprotect(array + pages(i), pages(1), PROT_READ), 0);
    return array;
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
    /* What is not cached is counted, and only a crowded process has any. */
    CHECK_EQ(uncached(cache, PINDOWN_UNCACHED_MAP_COUNT), 2 * (count - hits));
    CHECK(hits == count || before > map_limit() / 2);
    unmap(array, pages(count));
}

TEST_EACH_FOR(fifty_thousand_mappings, watching_monitors, 250)
{
    measure_growth(&(struct workload){"mappings", existing_mappings, 50000, 1024}, variant);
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
    CHECK_EQ(uncached(cache, PINDOWN_UNCACHED_MAP_COUNT), 2 * (count - hits));
    CHECK(hits == count || hits > map_limit() / 3);
}

TEST_EACH_FOR(fifty_thousand_buffers_mapped_one_by_one, watching_monitors, 250)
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
    CHECK(hits == steps || (!hooks_in(cache) && hits > map_limit() / 3));
}

TEST_EACH_FOR(the_break_grows_a_page_at_a_time, watching_monitors, 250)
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

/* Such a heap grows by mprotect(), a page at a time. */
static void growing_arena(struct pindown_cache *cache, size_t steps)
{
    const size_t before = count_mappings();
    thread_join(thread_start(allocate_for_good, &(struct job){cache, steps}));
    note_peak();
    CHECK_OP(count_mappings(), <=, before + 16 + pages(steps) / (16 << 20));
}

TEST_EACH_FOR(a_threads_heap_grows_a_page_at_a_time, watching_monitors, 250)
{
    measure_growth(&(struct workload){"steps", growing_arena, 20000, pages(1) + 1024}, variant);
}

/* The program itself has used up every mapping. Gets go on, and caching comes back with room. */
TEST_EACH_FOR(no_mapping_is_left, watching_monitors, 250)
{
    const size_t count = map_limit() + 2;
    if (count > 1 << 18)
        test_skip("vm.max_map_count is too large to reach");
    struct rig rig = {0};
    rig_open(&rig, variant);
    char *const array = map_apart(pages(count)), *const buffer = map_apart(pages(200));
    rig_prove(&rig);
    size_t split = 1;
    while (mprotect(array + pages(split), pages(1), PROT_READ) == 0)
        split += 2;
    CHECK_EQ(errno, ENOMEM);
    for (size_t i = 0; i < 200; i++) {
        rig_use(&rig, buffer + pages(i), 8);
        CHECK_EQ(madvise(buffer + pages(i), pages(1), MADV_DONTNEED), 0);
        rig_use(&rig, buffer + pages(i), 8);
    }
    unmap(array, pages(count));
    size_t tries = 0;
    while (!rig_use(&rig, buffer, 8))
        CHECK_OP(++tries, <, count);
    rig_close(&rig);
}
