/* SPDX-License-Identifier: MIT */
/* Tests which bytes are registered, with which rights, and for how long, on really pinned pages. */
#include "fixture.h"
#include "support/far_pages.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { REMOTE = PINDOWN_REMOTE_READ | PINDOWN_REMOTE_WRITE | PINDOWN_REMOTE_ATOMIC };

static struct fixture fixture;

static const struct registration *behind(const struct pindown_ref *ref)
{
    return ref->handle;
}

static char *map_small_pages(size_t len)
{
    char *const array = map(len);
    madvise(array, len, MADV_NOHUGEPAGE);
    return array;
}

TEST_EACH(a_second_reference_keeps_the_only_entry, caching_monitors)
{
    fixture.options.max_regions = 1;
    fixture_open(&fixture, variant);
    char *const a = map(pages(3)), *const b = a + pages(2);
    struct pindown_ref *const first = fixture_get(&fixture, a, 8, 0), *const second = fixture_get(
                                                                          &fixture, a, 8, 0);
    pindown_put(first);
    struct pindown_ref *ref;
    CHECK_EQ(pindown_get(fixture.cache, b, 8, 0, &ref), -ENOSPC);
    CHECK_OK(pindown_trim(fixture.cache));
    fixture_check(&fixture, second, a, 8);
    CHECK(fixture.pins == 1 && fixture.live == 1);
    pindown_put(second);
    CHECK(!fixture_use(&fixture, b, 8));
    CHECK_EQ(fixture.live, 1);
    fixture_close(&fixture);
}

static void put_in_order(char *array, const int order[3], int release_before)
{
    char *const starts[] = {array, array, array + pages(1)};
    struct pindown_ref *refs[3];
    for (int i = 0; i < 3; i++)
        refs[i] = fixture_get(&fixture, starts[i], pages(2), 0);
    for (int step = 0; step < 3; step++) {
        if (step == release_before)
            CHECK_OK(pindown_invalidate(fixture.cache, array + pages(1), 1));
        pindown_put(refs[order[step]]);
        CHECK_OK(pindown_trim(fixture.cache));
        for (int later = step + 1; later < 3; later++)
            fixture_check(&fixture, refs[order[later]], starts[order[later]], pages(2));
    }
    CHECK_EQ(fixture.live, 0);
}

/* The fixture fails the test if a registration is unpinned twice. */
TEST_EACH(overlapping_references_end_once_in_every_order, all_monitors)
{
    static const int orders[][3] = {{0, 1, 2}, {0, 2, 1}, {1, 0, 2},
                                    {1, 2, 0}, {2, 0, 1}, {2, 1, 0}};
    fixture_open(&fixture, variant);
    char *const array = map(pages(3));
    for (size_t i = 0; i < COUNT_OF(orders); i++)
        for (int release_before = 0; release_before <= 3; release_before++)
            put_in_order(array, orders[i], release_before);
    CHECK_EQ(fixture.pins, COUNT_OF(orders) * 4 * (variant == PINDOWN_MONITOR_DISABLED ? 3 : 2));
    fixture_close(&fixture);
}

/*
 * Each request overlaps the one before, so a cache that always merged would register the whole
 * array again each time.
 */
static void slide(size_t requests, ptrdiff_t direction, bool hold_last)
{
    char *const array = map_small_pages(pages(requests + 1));
    const size_t before = fixture.pinned_bytes;
    struct pindown_ref *last = NULL;
    for (size_t i = 0; i < requests; i++) {
        char *const start = array + pages(direction > 0 ? i : requests - 1 - i);
        struct pindown_ref *const ref = fixture_get(&fixture, start, pages(2), 0);
        fixture_check(&fixture, ref, start, pages(2));
        pindown_put(hold_last ? last : ref);
        last = hold_last ? ref : NULL;
    }
    pindown_put(last);
    CHECK_OP(fixture.pinned_bytes - before, <=, 8 * requests * pages(2));
    CHECK_OK(pindown_trim(fixture.cache));
}

TEST_EACH(sliding_requests_register_little_more_than_they_ask, caching_monitors)
{
    fixture.options.max_bytes = SIZE_MAX;
    fixture_open(&fixture, variant);
    slide(500, 1, false);
    slide(500, -1, false);
    slide(500, 1, true);
    fixture_close(&fixture);
}

TEST_EACH(shifting_requests_in_one_array_level_off, caching_monitors)
{
    const size_t size = pages(128);
    fixture.options.max_bytes = SIZE_MAX;
    fixture_open(&fixture, variant);
    char *const array = map_small_pages(size);
    uint64_t random = 5;
    size_t pins_at_half = 0;
    for (int i = 0; i < 10000; i++) {
        const size_t len = 1 + test_random(&random) % (size / 8);
        char *const start = array + test_random(&random) % (size - len + 1);
        struct pindown_ref *const ref = fixture_get(&fixture, start, len, 0);
        fixture_check(&fixture, ref, start + len - 1, 1);
        CHECK(behind(ref)->addr >= array && behind(ref)->addr + behind(ref)->len <= array + size);
        pindown_put(ref);
        if (i == 5000)
            pins_at_half = fixture.pins;
    }
    CHECK_OP(fixture.pins, <=, 300);
    CHECK_OP(fixture.pins - pins_at_half, <=, 10);
    CHECK_OP(fixture.live_bytes, <=, 4 * size);
    fixture_close(&fixture);
}

TEST_EACH(remote_write_after_local_use_gets_the_right, all_monitors)
{
    fixture_open(&fixture, variant);
    char *const array = map(pages(2));
    fixture_use(&fixture, array, pages(2));
    struct pindown_ref *const ref = fixture_get(&fixture, array + 100, 200, PINDOWN_REMOTE_WRITE);
    CHECK_EQ(behind(ref)->access & REMOTE, PINDOWN_REMOTE_WRITE);
    CHECK(behind(ref)->addr == array + 100 && behind(ref)->len == 200);
    fixture_check(&fixture, ref, array + 100, 200);
    pindown_put(ref);
    pindown_put(fixture_get(&fixture, array + 100, 200, PINDOWN_REMOTE_WRITE));
    CHECK_EQ(fixture_last_get_hit(), variant != PINDOWN_MONITOR_DISABLED);
    fixture_close(&fixture);
}

TEST_EACH(a_read_only_export_never_becomes_writable, all_monitors)
{
    fixture_open(&fixture, variant);
    char *const array = map(pages(2));
    for (int round = 0; round < 2; round++) {
        pindown_put(
            fixture_get(&fixture, array, pages(2), PINDOWN_REMOTE_READ | PINDOWN_REMOTE_WRITE));
        struct pindown_ref *const ref = fixture_get(&fixture, array, pages(1), PINDOWN_REMOTE_READ);
        CHECK_EQ(behind(ref)->access & REMOTE, PINDOWN_REMOTE_READ);
        pindown_put(ref);
    }
    fixture_close(&fixture);
}

enum { SPAN = 512 };
static char *span;
static unsigned char asked[SPAN]; /* the remote rights that any request has named, by byte */

static int pin_only_what_was_asked(struct fixture *self, const struct pindown_request *req)
{
    (void)self;
    const size_t start = (size_t)((char *)req->addr - span);
    if (req->access & REMOTE)
        for (size_t i = start; i - start < req->len; i++)
            CHECK(i < SPAN && (req->access & REMOTE & ~asked[i]) == 0);
    return 0;
}

TEST_EACH(no_byte_gets_a_remote_right_that_nobody_asked_for, caching_monitors)
{
    fixture.before_pin = pin_only_what_was_asked;
    fixture_open(&fixture, variant);
    char *const array = map(pages(2));
    span = array + pages(1) - SPAN / 2;
    uint64_t random = 7;
    for (int i = 0; i < 2000; i++) {
        if (i % 40 == 0) {
            CHECK_OK(pindown_trim(fixture.cache));
            memset(asked, 0, sizeof asked);
        }
        const size_t len = 1 + test_random(&random) % 64;
        const size_t start = test_random(&random) % (SPAN - len);
        const unsigned access = test_random(&random) % (i % 2 ? 16 : 4);
        for (size_t byte = start; byte < start + len; byte++)
            asked[byte] |= access & REMOTE;
        struct pindown_ref *const ref = fixture_get(&fixture, span + start, len, access);
        if (access & REMOTE)
            CHECK_EQ(behind(ref)->access & REMOTE, access & REMOTE);
        pindown_put(ref);
    }
    CHECK_OP(fixture_stats(&fixture).hits, >, 100);
    fixture_close(&fixture);
}

TEST_EACH(alignment_widens_local_requests_only, all_monitors)
{
    fixture.backend.alignment = 256;
    fixture_open(&fixture, variant);
    char *const page = map(pages(1));
    struct pindown_ref *ref;
    CHECK_EQ(pindown_get(fixture.cache, page + 1, 255, PINDOWN_REMOTE_READ, &ref), -EINVAL);
    CHECK_EQ(pindown_get(fixture.cache, page, 255, PINDOWN_REMOTE_READ, &ref), -EINVAL);
    CHECK_EQ(fixture.pins, 0);
    ref = fixture_get(&fixture, page + 1, 300, 0);
    CHECK((uintptr_t)behind(ref)->addr % 256 == 0 && behind(ref)->len % 256 == 0);
    pindown_put(ref);
    pindown_put(fixture_get(&fixture, page + 256, 256, PINDOWN_REMOTE_READ));
    fixture_close(&fixture);
}

/*
 * This refuses to write to the read-only page, as verbs does. io_uring takes no read-only memory at
 * all.
 */
static int pin_with_the_rights_asked(struct fixture *self, const struct pindown_request *req)
{
    (void)self;
    const bool writes = req->access & ~(unsigned)PINDOWN_REMOTE_READ;
    return writes && (char *)req->addr < span + pages(1) ? -EFAULT : 0;
}

TEST_EACH(read_only_memory_is_registered_for_reading, all_monitors)
{
    fixture = (struct fixture){.pins_nothing = true, .before_pin = pin_with_the_rights_asked};
    fixture_open(&fixture, variant);
    span = memset(map_apart(pages(3)), 1, pages(3));
    CHECK_EQ(mprotect(span, pages(1), PROT_READ), 0);
    for (int round = 0; round < 2; round++) {
        pindown_put(fixture_get(&fixture, span, pages(1), 0));
        CHECK_EQ(fixture_last_get_hit(), round && variant != PINDOWN_MONITOR_DISABLED);
    }
    /* Merging either of the last two with the one before would ask to write the first page. */
    pindown_put(fixture_get(&fixture, span, pages(2), 0));
    pindown_put(fixture_get(&fixture, span + pages(1), pages(2), PINDOWN_LOCAL_WRITE));
    pindown_put(fixture_get(&fixture, span, pages(3), 0));
    struct pindown_ref *ref;
    CHECK_EQ(pindown_get(fixture.cache, span, 8, PINDOWN_LOCAL_WRITE, &ref), -EFAULT);
    fixture_close(&fixture);
}

/* The entry outlives the mprotect(), and a device would refuse to register it again. */
TEST_EACH(a_request_never_fails_for_a_neighbour_that_it_overlaps, caching_monitors)
{
    fixture_open(&fixture, variant);
    char *const array = map_apart(pages(3));
    fixture_use(&fixture, array, pages(2));
    CHECK_EQ(mprotect(array, pages(1), PROT_NONE), 0);
    fixture_use(&fixture, array + pages(1), pages(2));
    fixture_close(&fixture);
}

static void expect_error(const void *addr, size_t len, unsigned access, unsigned flags, int error)
{
    const struct pindown_request request = {sizeof request, (void *)addr, len, access, flags};
    struct pindown_ref *ref = NULL;
    const size_t pins = fixture.pins;
    CHECK_EQ(pindown_get_ex(fixture.cache, &request, &ref), error);
    if (!flags)
        CHECK_EQ(pindown_get(fixture.cache, addr, len, access, &ref), error);
    CHECK(!ref && fixture.pins == pins);
}

/*
 * The array lies far from other mappings. A thread's first error allocates its message, for which
 * musl would otherwise map a page into the test's hole.
 */
static char *map_for_a_hole(void)
{
    char *const array = reserve_far_pages(pages(5)) + pages(1);
    map_at(array, pages(3));
    return array;
}

static void expect_errors_around(char *array)
{
    expect_error(array, 0, 0, 0, -EINVAL);
    expect_error(array + 8, 0, 0, 0, -EINVAL);
    expect_error(NULL, 8, 0, 0, -EINVAL);
    expect_error(array, SIZE_MAX, 0, 0, -EINVAL);
    expect_error(array + 8, SIZE_MAX - 3, 0, 0, -EINVAL);
    expect_error(array, -(uintptr_t)array + 1, 0, 0, -EINVAL);
    expect_error((void *)UINTPTR_MAX, 2, 0, 0, -EINVAL);
    for (unsigned bit = 16; bit; bit <<= 1) {
        expect_error(array, 8, bit, 0, -EINVAL);
        expect_error(array, 8, 0, bit, -EINVAL);
    }
    expect_error(array, pages(3), 0, 0, -EFAULT);
    expect_error(array + pages(1) - 1, 2, 0, 0, -EFAULT);
    expect_error(array + pages(1), 8, 0, 0, -EFAULT);
    /* These differ from the array's address only in high bits, which a table might ignore. */
    for (unsigned bit = 47; bit < 56; bit++)
        if (!((uintptr_t)array >> bit & 1))
            expect_error(array + ((uintptr_t)1 << bit), 8, 0, 0, -EFAULT);
}

TEST_EACH(a_bad_request_is_an_error_and_registers_nothing, all_monitors)
{
    fixture_open(&fixture, variant);
    char *const array = map_for_a_hole();
    fixture_expect_working(&fixture);
    unmap(array + pages(1), pages(1));
    expect_errors_around(array);
    /* The errors must be the same when the pages around the hole are cached. */
    for (int round = 0; round < 2; round++) {
        fixture_use(&fixture, array, pages(1));
        fixture_use(&fixture, array + pages(2), pages(1));
    }
    expect_errors_around(array);
    fixture_close(&fixture);
}

/* A device that pins on demand accepts a hole, but what is mapped there later is not monitored. */
TEST_EACH(a_hole_is_an_error_even_if_the_device_would_take_it, detecting_monitors)
{
    fixture.pins_nothing = true;
    fixture_open(&fixture, variant);
    char *const array = map_for_a_hole();
    fixture_use(&fixture, array, pages(3));
    unmap(array + pages(1), pages(1));
    expect_error(array, pages(3), 0, 0, -EFAULT);
    fixture_close(&fixture);
}

TEST_EACH(a_range_over_several_mappings_is_monitored_in_each, detecting_monitors)
{
    fixture_open(&fixture, variant);
    char *const array = map_apart(pages(3));
    for (size_t i = 0; i < 3; i++) {
        CHECK_EQ(madvise(array + pages(1), pages(1), MADV_DONTDUMP), 0);
        CHECK(!fixture_use(&fixture, array, pages(3)));
        CHECK(fixture_use(&fixture, array, pages(3)));
        if (fixture_info(&fixture).monitor == PINDOWN_MONITOR_MEMHOOKS)
            map_at(array + pages(i), pages(1));
        else
            raw_replace(array + pages(i), pages(1));
    }
    CHECK(!fixture_use(&fixture, array, pages(3)));
    fixture_close(&fixture);
}

TEST_EACH(one_shared_page_keeps_the_whole_range_uncached, detecting_monitors)
{
    fixture.pins_nothing = true; /* on Linux 6.1 io_uring takes one kind of memory at a time */
    fixture_open(&fixture, variant);
    char *const array = map_apart(pages(3));
    fixture_use(&fixture, array, pages(3));
    const int fd = memfd_create("middle", 0);
    CHECK_EQ(ftruncate(fd, (off_t)pages(1)), 0);
    CHECK(mmap(array + pages(1), pages(1), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0) ==
          array + pages(1));
    for (int round = 0; round < 2; round++) {
        CHECK(!fixture_use(&fixture, array, pages(3)));
        CHECK(ftruncate(fd, 0) == 0 && ftruncate(fd, (off_t)pages(1)) == 0);
    }
    CHECK_EQ(fixture_stats(&fixture).uncached[PINDOWN_UNCACHED_SHARED], 2);
    fixture_close(&fixture);
}
