/* SPDX-License-Identifier: MIT */
/* Tests which requests are hits, and what a miss registers. */
#include "recorder.h"

#include <stdlib.h>

TEST_EACH(every_part_of_a_cached_range_is_a_hit, detecting_monitors)
{
    open_cache(variant);
    char *const buffer = map_pages(600);
    const struct pin *const pin = use(buffer, 600 * page, 0);
    CHECK(pin->live);
    uint64_t seed = 1;
    for (unsigned i = 0; i < 2000; i++) {
        const size_t start = test_random(&seed) % (600 * page);
        CHECK(use(buffer + start, 1 + test_random(&seed) % (600 * page - start), 0) == pin);
    }
    CHECK(use(buffer, 1, 0) == pin);
    CHECK(use(buffer + 600 * page - 1, 1, 0) == pin);
    CHECK_EQ(recorder.count, 1);
    CHECK_EQ(stats().hits, 2002);
}

TEST_EACH(a_hit_is_fast_unless_it_needs_the_probe, detecting_monitors)
{
    open_cache(variant);
    char *const buffer = map_pages(1);
    /* The first use is a miss. The second is a slow hit, in which the thread gets its slots. */
    use(buffer, page, 0);
    use(buffer, page, 0);
    const struct pindown_stats before = stats();
    for (unsigned i = 0; i < 100; i++)
        use(buffer, page, 0);
    struct pindown_monitor_info info = {.size = sizeof info};
    CHECK_OK(pindown_describe(cache, &info));
    const bool probes = info.uses & PINDOWN_USES_PROBE;
    CHECK_EQ(stats().fast_hits - before.fast_hits, probes ? 0 : 100);
    CHECK_EQ(stats().slow_hits - before.slow_hits, probes ? 100 : 0);
    CHECK_EQ(stats().hits, 101);
}

TEST(one_byte_past_either_end_is_a_miss)
{
    open_cache(PINDOWN_MONITOR_AUTO);
    char *const buffer = map_pages(4) + page;
    use(buffer, 2 * page, 0);
    CHECK(cached(buffer, 2 * page, 0));
    CHECK(!cached(buffer - 1, 2 * page, 0));
    CHECK(!cached(buffer + 1, 2 * page, 0));
    CHECK(!cached(buffer + 2 * page, 1, 0));
}

TEST(a_local_registration_stays_within_the_callers_pages)
{
    open_cache(PINDOWN_MONITOR_AUTO);
    char *const buffer = map_pages(64);
    const struct pin *const pin = use(buffer + 11 * page - 10, 20, PINDOWN_LOCAL_WRITE);
    CHECK(pin->addr >= buffer + 10 * page && pin->addr + pin->len <= buffer + 12 * page);
}

TEST(a_merge_reaches_no_further_than_the_entries_it_overlaps)
{
    open_cache(PINDOWN_MONITOR_AUTO);
    char *const buffer = map_pages(16);
    use(buffer + 2 * page, 2 * page, 0);
    use(buffer + 6 * page, 2 * page, 0);
    use(buffer + 8 * page, 2 * page, 0);
    const struct pin *const pin = use(buffer + 3 * page, 4 * page, 0);
    CHECK(pin->addr >= buffer + 2 * page && pin->addr + pin->len <= buffer + 8 * page);
    CHECK(cached(buffer + 2 * page, 2 * page, 0));
    CHECK(cached(buffer + 6 * page, 2 * page, 0));
    CHECK(cached(buffer + 8 * page, 2 * page, 0));
}

TEST(a_dead_entry_is_not_merged_with)
{
    open_cache(PINDOWN_MONITOR_AUTO);
    char *const buffer = map_pages(8);
    struct pindown_ref *const old = hold(buffer, 4 * page, 0);
    CHECK_EQ(munmap(buffer, page), 0);
    CHECK(use(buffer + 3 * page, 4 * page, 0)->addr == buffer + 3 * page);
    pindown_put(old);
}

TEST(a_range_across_two_mappings_is_cached_and_both_are_monitored)
{
    open_cache(PINDOWN_MONITOR_AUTO);
    for (size_t half = 0; half < 2; half++) {
        char *const buffer = map_pages(4);
        CHECK_EQ(mprotect(buffer, 2 * page, PROT_READ), 0);
        use(buffer, 4 * page, 0);
        CHECK(cached(buffer, 4 * page, 0));
        replace_pages(buffer + 3 * half * page, page);
        CHECK(!cached(buffer, 4 * page, 0));
    }
}

TEST_EACH(heap_stack_and_bss_are_cached, detecting_monitors)
{
    static char bss[256 * 1024];
    char stack[256];
    char *const heap = malloc(100);
    CHECK(heap);
    open_cache(variant);
    char *const places[] = {bss + sizeof bss / 2, stack, heap};
    for (size_t i = 0; i < 3; i++) {
        use(places[i], 100, 0);
        CHECK(cached(places[i], 100, 0));
    }
    free(heap);
}

TEST_EACH(calls_that_keep_the_pages_keep_the_entry, detecting_monitors)
{
    open_cache(variant);
    char *const buffer = map_pages(3) + page;
    const struct pin *const pin = use(buffer, page, 0);
    CHECK_EQ(madvise(buffer, page, MADV_WILLNEED), 0);
    CHECK_EQ(madvise(buffer - page, page, MADV_DONTNEED), 0);
    CHECK_EQ(munmap(buffer + page, page), 0);
    CHECK(use(buffer, page, 0) == pin);
    CHECK_EQ(stats().invalidations, 0);
}

TEST(the_devices_alignment_is_met)
{
    recorder.backend.alignment = 512;
    open_cache(PINDOWN_MONITOR_AUTO);
    char *const buffer = map_pages(2);
    const struct pin *const pin = use(buffer + 700, 100, 0);
    CHECK_EQ((uintptr_t)pin->addr % 512, 0);
    CHECK_EQ(pin->len % 512, 0);
    struct pindown_ref *ref;
    CHECK_FAILS(try_get(buffer + 700, 100, 0, PINDOWN_REQUEST_EXACT, &ref), -EINVAL, "alignment");
}

TEST(rounding_and_merging_never_pass_the_devices_largest_size)
{
    recorder.backend.max_len = 2 * page;
    open_cache(PINDOWN_MONITOR_AUTO);
    char *const buffer = map_pages(8);
    CHECK_OP(use(buffer + 100, 2 * page, 0)->len, <=, 2 * page);
    CHECK_OP(use(buffer + 4 * page, 2 * page, 0)->len, <=, 2 * page);
    CHECK_OP(use(buffer + 5 * page, 2 * page, 0)->len, <=, 2 * page);
}

TEST(disabled_registers_every_time)
{
    open_cache(PINDOWN_MONITOR_DISABLED);
    char *const buffer = map_pages(1);
    CHECK(!use(buffer, page, 0)->live);
    CHECK(!use(buffer, page, 0)->live);
    CHECK_EQ(recorder.count, 2);
    CHECK_EQ(stats().uncached[PINDOWN_UNCACHED_DISABLED], 2);
}

TEST(manual_hits_until_it_is_told)
{
    open_cache(PINDOWN_MONITOR_MANUAL);
    char *const buffer = map_pages(1);
    const struct pin *const pin = use(buffer, page, 0);
    replace_pages(buffer, page);
    CHECK(use(buffer, page, 0) == pin);
    CHECK_OK(pindown_invalidate(cache, buffer, page));
    CHECK(use(buffer, page, 0) != pin);
}

static int replace_while_pinning(const struct pindown_request *req)
{
    recorder.before_pin = NULL;
    replace_pages(req->addr, page);
    return 0;
}

TEST_EACH(a_range_released_during_its_pin_is_not_kept, detecting_monitors)
{
    open_cache(variant);
    char *const buffer = map_pages(2);
    recorder.before_pin = replace_while_pinning;
    const struct pin *const raced = use(buffer, 2 * page, 0);
    CHECK(!cached(buffer, 2 * page, 0));
    CHECK(!raced->live);
    /* An event may be applied just after the entry is published, but before any get finds it. */
    const uint64_t late = variant == PINDOWN_MONITOR_USERFAULTFD ? stats().invalidations : 0;
    CHECK_EQ(stats().uncached[PINDOWN_UNCACHED_RACE] + late, 1);
    use(buffer, 2 * page, 0);
    CHECK(cached(buffer, 2 * page, 0));
}
