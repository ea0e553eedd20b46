/* SPDX-License-Identifier: MIT */
/* Tests scatter-gather lists, and the pieces of ranges that no one registration can have. */
#include "recorder.h"

enum { ROOM = 100 };

static struct pindown_piece pieces[ROOM];
static size_t used;

/* It checks that the pieces are the elements, in order, and that each has its registration. */
static int try_list(const struct iovec *list, size_t count, unsigned access, unsigned flags,
                    size_t room)
{
    used = room;
    const int error = pindown_get_list(cache, list, count, access, flags, pieces, &used);
    const struct pindown_piece *piece = pieces;
    for (size_t i = 0; !error && i < count; i++) {
        const char *at = list[i].iov_base, *const end = at + list[i].iov_len;
        for (; at < end; at += piece++->len) {
            const struct pin *const pin = pin_of(piece->ref);
            CHECK(piece->addr == at && piece->len && pin->live && (pin->access & access) == access);
            CHECK(pin->addr <= at && at + piece->len <= pin->addr + pin->len);
        }
        CHECK(at == end);
    }
    CHECK(error || piece == pieces + used);
    return error;
}

static void expect_nothing_held(void)
{
    CHECK_OK(pindown_close(cache));
    CHECK_EQ(recorder.live, 0);
}

TEST_EACH(each_element_of_a_list_is_one_hit_or_one_miss, caching_monitors)
{
    open_cache(variant);
    char *const array = map_pages(2 * ROOM);
    struct iovec list[ROOM];
    for (size_t i = 0; i < ROOM; i++)
        list[i] = (struct iovec){array + 2 * i * page, i % 10 ? page : 0};
    for (unsigned round = 1; round <= 3; round++) {
        CHECK_OK(try_list(list, ROOM, PINDOWN_REMOTE_READ, 0, 90));
        pindown_put_list(pieces, used);
        CHECK(used == 90 && stats().misses == 90 && stats().hits == (round - 1) * 90);
    }
    if (variant == PINDOWN_MONITOR_MANUAL)
        CHECK_EQ(stats().slow_hits, 1);
    CHECK_OK(try_list(NULL, 0, 0, 0, 0));
    expect_nothing_held();
}

TEST(a_list_that_fails_holds_nothing_and_names_the_element)
{
    open_cache(PINDOWN_MONITOR_AUTO);
    char *const array = map_pages(4);
    struct iovec list[] = {{array, 8}, {array + page, 8}, {array + 3 * page, 8}};
    CHECK_FAILS(try_list(list, 3, 0, PINDOWN_REQUEST_LOOKUP, ROOM), -ENOENT, "element 0");
    CHECK_FAILS(try_list(list, 3, 16, 0, ROOM), -EINVAL, "access");
    CHECK_FAILS(pindown_get_list(cache, list, 3, 0, 0, pieces, NULL), -EINVAL, "NULL");
    unmap(array + 3 * page, page);
    CHECK_FAILS(try_list(list, 3, 0, PINDOWN_REQUEST_EXACT, ROOM), -EFAULT, "element 2");
    CHECK(recorder.count == 2 && recorder.live == 0);
    list[2] = (struct iovec){array, SIZE_MAX};
    CHECK_FAILS(try_list(list, 3, 0, 0, ROOM), -EINVAL, "element 2");
    expect_nothing_held();
}

TEST(a_range_above_the_largest_region_comes_back_as_pieces)
{
    recorder.backend.max_len = 4 * page;
    open_cache(PINDOWN_MONITOR_AUTO);
    char *const array = map_pages(12);
    for (unsigned access = 0; access <= PINDOWN_REMOTE_READ; access += PINDOWN_REMOTE_READ) {
        const struct iovec list[] = {{array + 100, 4 * page}, {array + 100, 9 * page}};
        CHECK_FAILS(try_list(list, 2, access, 0, 3), -ENOBUFS, "4 pieces");
        CHECK_OK(try_list(list, 2, access, 0, used));
        CHECK(used == 4 && pieces[2].addr == array + 4 * page && pieces[2].len == 4 * page);
        pindown_put_list(pieces, used);
        const size_t pins = recorder.count;
        CHECK_OK(try_list(list, 2, access, 0, ROOM));
        pindown_put_list(pieces, used);
        CHECK_EQ(recorder.count, pins);
    }
    expect_nothing_held();
}

TEST(a_list_is_cut_where_its_arena_is)
{
    recorder.backend.max_len = 4 * page;
    open_cache(PINDOWN_MONITOR_AUTO);
    char *const array = map_pages(20);
    const struct pindown_request whole = {sizeof whole, array + 8, 19 * page, REMOTE, 0};
    struct pindown_arena *arena;
    CHECK_OK(pindown_arena_add(cache, &whole, &arena));
    uint64_t seed = 1;
    for (int i = 0; i < 1000; i++) {
        const size_t len = 1 + test_random(&seed) % whole.len;
        const struct iovec range = {array + 8 + test_random(&seed) % (whole.len - len + 1), len};
        CHECK_EQ(try_list(&range, 1, 0, 0, 0), -ENOBUFS);
        const size_t needed = used;
        CHECK_OK(try_list(&range, 1, 0, 0, ROOM));
        CHECK_EQ(used, needed);
        pindown_put_list(pieces, used);
    }
    CHECK_EQ(recorder.count, 5);
    expect_nothing_held();
}
