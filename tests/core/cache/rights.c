/* SPDX-License-Identifier: MIT */
/* Tests access rights, above all that remote rights are never widened. */
#include "recorder.h"

static unsigned with_local_write(unsigned access)
{
    return access & (PINDOWN_REMOTE_WRITE | PINDOWN_REMOTE_ATOMIC) ? access | PINDOWN_LOCAL_WRITE
                                                                   : access;
}

TEST(a_miss_registers_just_the_rights_asked_for)
{
    open_cache(PINDOWN_MONITOR_AUTO);
    for (unsigned access = 0; access <= ALL_RIGHTS; access++) {
        char *const buffer = map_pages(1);
        const struct pin *const pin = use(buffer + 100, 200, access);
        CHECK_EQ(pin->access, with_local_write(access));
        if (access & REMOTE)
            CHECK(pin->addr == buffer + 100 && pin->len == 200);
        CHECK(use(buffer + 100, 200, access) == pin);
    }
}

TEST(a_remote_request_is_served_only_by_the_same_remote_rights)
{
    open_cache(PINDOWN_MONITOR_AUTO);
    for (unsigned first = 0; first <= ALL_RIGHTS; first++) {
        for (unsigned second = PINDOWN_REMOTE_READ; second <= ALL_RIGHTS; second++) {
            char *const buffer = map_pages(1);
            use(buffer, page, first);
            CHECK_EQ(use(buffer, page, second)->access & REMOTE, second & REMOTE);
        }
        CHECK_OK(pindown_trim(cache));
    }
}

TEST(local_write_serves_local_read_but_not_the_reverse)
{
    open_cache(PINDOWN_MONITOR_AUTO);
    char *const written = map_pages(1), *const read = map_pages(1);
    use(written, page, PINDOWN_LOCAL_WRITE);
    use(read, page, 0);
    CHECK(cached(written, page, 0));
    CHECK(!cached(read, page, PINDOWN_LOCAL_WRITE));
}

TEST(rights_that_alternate_on_one_buffer_all_become_hits)
{
    open_cache(PINDOWN_MONITOR_AUTO);
    char *const buffer = map_pages(1);
    for (unsigned round = 0; round < 4 * (ALL_RIGHTS + 1); round++)
        use(buffer, page, round & ALL_RIGHTS);
    CHECK_OP(recorder.count, <=, ALL_RIGHTS + 1);
}

TEST(no_byte_gets_a_remote_right_that_nobody_asked_for)
{
    enum { BYTES = 1 << 16 };
    static unsigned char asked[BYTES];
    open_cache(PINDOWN_MONITOR_AUTO);
    char *const buffer = map_pages(BYTES / page);
    uint64_t seed = 7;
    for (unsigned round = 0; round < 2000; round++) {
        if (round % 8 == 0) {
            CHECK_OK(pindown_trim(cache));
            memset(asked, 0, sizeof asked);
        }
        const size_t len = 1 + test_random(&seed) % (BYTES / 4);
        const size_t start = test_random(&seed) % (BYTES - len);
        const unsigned access = test_random(&seed) & (round % 2 ? ALL_RIGHTS : 3);
        for (size_t i = start; i < start + len; i++)
            asked[i] |= access;
        const struct pin *const pin = use(buffer + start, len, access);
        for (size_t i = 0; i < pin->len; i++)
            CHECK_EQ(pin->access & REMOTE & ~asked[pin->addr - buffer + i], 0);
    }
    CHECK_OP(stats().hits, >, 0);
}

static char *read_only;

static int refuse_to_write_read_only(const struct pindown_request *req)
{
    return req->addr == read_only && req->access & PINDOWN_LOCAL_WRITE ? -EFAULT : 0;
}

TEST(overlapping_read_only_and_writable_ranges_both_become_hits)
{
    open_cache(PINDOWN_MONITOR_AUTO);
    read_only = map_pages(4);
    CHECK_EQ(mprotect(read_only, page, PROT_READ), 0);
    recorder.before_pin = refuse_to_write_read_only;
    for (unsigned round = 0; round < 3; round++) {
        use(read_only, 3 * page, 0);
        use(read_only + page, 3 * page, PINDOWN_LOCAL_WRITE);
    }
    CHECK_EQ(stats().hits, 4);
}

TEST(alignment_that_would_widen_remote_rights_is_refused)
{
    recorder.backend.alignment = 512;
    open_cache(PINDOWN_MONITOR_AUTO);
    char *const buffer = map_pages(1);
    struct pindown_ref *ref;
    CHECK_FAILS(try_get(buffer + 1, 512, PINDOWN_REMOTE_READ, 0, &ref), -EINVAL, "align");
    CHECK_FAILS(try_get(buffer, 513, PINDOWN_REMOTE_WRITE, 0, &ref), -EINVAL, "align");
    CHECK_EQ(recorder.count, 0);
    CHECK_EQ(use(buffer + 512, 512, PINDOWN_REMOTE_READ)->len, 512);
}

static void check_counts_as_remote(unsigned asked, unsigned granted)
{
    char *const buffer = map_pages(1);
    const struct pin *const pin = use(buffer + 100, 200, asked);
    CHECK_EQ(pin->access, granted);
    CHECK(pin->addr == buffer + 100 && pin->len == 200);
    CHECK(use(buffer + 100, 200, granted) == pin);
    CHECK(!cached(buffer + 99, 200, asked));
}

TEST(a_right_that_any_use_implies_makes_it_remote)
{
    recorder.backend.implied_always = PINDOWN_REMOTE_READ;
    open_cache(PINDOWN_MONITOR_AUTO);
    check_counts_as_remote(0, PINDOWN_REMOTE_READ);
}

TEST(a_right_that_local_write_implies_makes_it_remote)
{
    recorder.backend.implied_by_local_write = PINDOWN_REMOTE_WRITE;
    open_cache(PINDOWN_MONITOR_AUTO);
    check_counts_as_remote(PINDOWN_LOCAL_WRITE, PINDOWN_LOCAL_WRITE | PINDOWN_REMOTE_WRITE);
    CHECK_EQ(use(map_pages(1), 100, 0)->access, 0);
}

TEST(implied_rights_imply_further_ones)
{
    recorder.backend.implied_by_remote_read = PINDOWN_LOCAL_WRITE;
    recorder.backend.implied_by_local_write = PINDOWN_REMOTE_WRITE;
    recorder.backend.implied_by_remote_write = PINDOWN_REMOTE_ATOMIC;
    open_cache(PINDOWN_MONITOR_AUTO);
    check_counts_as_remote(PINDOWN_REMOTE_READ, ALL_RIGHTS);
}
