/* SPDX-License-Identifier: MIT */
/* Tests requests with remote rights that overlap: merged on request, and else thinned out. */
#include "recorder.h"

enum { SIZE = 3 << 20, WINDOWS = 5000 };

static const char *const patterns[] = {"random", "mixed", "sliding", "held", NULL};

static void use_windows(char *array, int pattern)
{
    static struct pindown_ref *refs[WINDOWS];
    uint64_t seed = 1;
    for (size_t i = 0; i < WINDOWS; i++) {
        const size_t len = pattern == 1 ? 1 + test_random(&seed) % (SIZE / 3) : 200000;
        const size_t at = pattern == 2 ? i * 500 : test_random(&seed) % (SIZE - len);
        refs[i] = hold(array + at, len, PINDOWN_REMOTE_READ);
        if (pattern != 3)
            pindown_put(refs[i]);
    }
    for (size_t i = 0; i < WINDOWS && pattern == 3; i++)
        pindown_put(refs[i]);
}

TEST_EACH(idle_windows_pin_a_small_multiple_of_their_bytes, patterns)
{
    recorder.options.max_bytes = SIZE_MAX;
    open_cache(PINDOWN_MONITOR_AUTO);
    use_windows(map_pages(SIZE / page), variant);
    CHECK_OP(recorder.live, >, 1);
    CHECK_OP(recorder.live_bytes, <=, 5 * SIZE);
}

TEST(four_windows_on_one_place_and_any_number_side_by_side_all_stay)
{
    open_cache(PINDOWN_MONITOR_AUTO);
    char *const array = map_pages(2);
    for (int round = 0; round < 2; round++) {
        for (size_t i = 0; i < 4; i++)
            use(array + i, 1000, PINDOWN_REMOTE_READ), use(array + i, 1000, PINDOWN_REMOTE_WRITE);
        for (size_t i = 0; i < 64; i++)
            use(array + page + 64 * i, 64, PINDOWN_REMOTE_READ);
    }
    CHECK_EQ(recorder.count, 8 + 64);
}

TEST_EACH(merged_windows_take_few_registrations, patterns)
{
    recorder.options.flags = PINDOWN_OPTION_MERGE_REMOTE;
    recorder.options.max_bytes = SIZE_MAX;
    open_cache(PINDOWN_MONITOR_AUTO);
    use_windows(map_pages(SIZE / page), variant);
    /* Each sliding window has new bytes, so no cache could serve it without a registration. */
    CHECK_OP(recorder.count, <, variant == 2 ? WINDOWS + 1 : WINDOWS / 20);
    CHECK_OP(recorder.live_bytes, <=, 5 * SIZE);
}

static unsigned char asked[1 << 16];
static char *small;

static int check_each_byte(const struct pindown_request *req)
{
    for (size_t i = 0; i < req->len; i++)
        CHECK_EQ(req->access & ~asked[(char *)req->addr - small + (ptrdiff_t)i], 0);
    return 0;
}

static const char *const memories[] = {"private", "shared", NULL};

TEST_EACH(a_merge_gives_no_byte_a_right_that_was_not_asked_for_on_it, memories)
{
    static const unsigned rights[] = {PINDOWN_REMOTE_READ,
                                      PINDOWN_REMOTE_READ | PINDOWN_LOCAL_WRITE,
                                      PINDOWN_REMOTE_WRITE | PINDOWN_LOCAL_WRITE, ALL_RIGHTS};
    recorder.options.flags = PINDOWN_OPTION_MERGE_REMOTE;
    recorder.options.shared = PINDOWN_SHARED_CHECK;
    open_cache(PINDOWN_MONITOR_AUTO);
    recorder.before_pin = check_each_byte;
    small = map_pages_as(sizeof asked / page, PROT_READ | PROT_WRITE,
                         variant ? MAP_SHARED : MAP_PRIVATE);
    uint64_t seed = 1;
    for (int i = 0; i < 2000; i++) {
        const size_t len = 1 + test_random(&seed) % 1000;
        const size_t at = test_random(&seed) % (sizeof asked - len);
        const unsigned access = rights[test_random(&seed) % COUNT_OF(rights)];
        for (size_t j = at; j < at + len; j++)
            asked[j] |= (unsigned char)access;
        use(small + at, len, access);
        if (i % 200 == 199) {
            CHECK_OK(pindown_invalidate(cache, small, sizeof asked));
            memset(asked, 0, sizeof asked);
        }
    }
    CHECK_OP(stats().merges, >, 100);
}
