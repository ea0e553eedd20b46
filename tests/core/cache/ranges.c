/* SPDX-License-Identifier: MIT */
/* Which bytes are registered, with which rights, and for how long. */
#include "rig.h"
#include "support/secluded.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { REMOTE = PINDOWN_REMOTE_READ | PINDOWN_REMOTE_WRITE | PINDOWN_REMOTE_ATOMIC };

static struct rig rig;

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
    rig.options.max_regions = 1;
    rig_open(&rig, variant);
    char *const a = map(pages(3)), *const b = a + pages(2);
    struct pindown_ref *const first = rig_get(&rig, a, 8, 0), *const second =
                                                                  rig_get(&rig, a, 8, 0);
    pindown_put(first);
    struct pindown_ref *ref;
    CHECK_EQ(pindown_get(rig.cache, b, 8, 0, &ref), -ENOSPC);
    CHECK_OK(pindown_trim(rig.cache));
    rig_check(&rig, second, a, 8);
    CHECK(rig.pins == 1 && rig.live == 1);
    pindown_put(second);
    CHECK(!rig_use(&rig, b, 8));
    CHECK_EQ(rig.live, 1);
    rig_close(&rig);
}

static void put_in_order(char *array, const int order[3], int release_before)
{
    char *const starts[] = {array, array, array + pages(1)};
    struct pindown_ref *refs[3];
    for (int i = 0; i < 3; i++)
        refs[i] = rig_get(&rig, starts[i], pages(2), 0);
    for (int step = 0; step < 3; step++) {
        if (step == release_before)
            CHECK_OK(pindown_invalidate(rig.cache, array + pages(1), 1));
        pindown_put(refs[order[step]]);
        CHECK_OK(pindown_trim(rig.cache));
        for (int later = step + 1; later < 3; later++)
            rig_check(&rig, refs[order[later]], starts[order[later]], pages(2));
    }
    CHECK_EQ(rig.live, 0);
}

/* The ledger fails a second unpin. */
TEST_EACH(overlapping_references_end_once_in_every_order, all_monitors)
{
    static const int orders[][3] = {{0, 1, 2}, {0, 2, 1}, {1, 0, 2},
                                    {1, 2, 0}, {2, 0, 1}, {2, 1, 0}};
    rig_open(&rig, variant);
    char *const array = map(pages(3));
    for (size_t i = 0; i < COUNT_OF(orders); i++)
        for (int release_before = 0; release_before <= 3; release_before++)
            put_in_order(array, orders[i], release_before);
    CHECK_EQ(rig.pins, COUNT_OF(orders) * 4 * (variant == PINDOWN_MONITOR_DISABLED ? 3 : 2));
    rig_close(&rig);
}

/* Each request overlaps the last, which tempts a cache to register all so far again. */
static void slide(size_t requests, ptrdiff_t direction, bool hold_last)
{
    char *const array = map_small_pages(pages(requests + 1));
    const size_t before = rig.pinned_bytes;
    struct pindown_ref *last = NULL;
    for (size_t i = 0; i < requests; i++) {
        char *const start = array + pages(direction > 0 ? i : requests - 1 - i);
        struct pindown_ref *const ref = rig_get(&rig, start, pages(2), 0);
        rig_check(&rig, ref, start, pages(2));
        pindown_put(hold_last ? last : ref);
        last = hold_last ? ref : NULL;
    }
    pindown_put(last);
    CHECK_OP(rig.pinned_bytes - before, <=, 8 * requests * pages(2));
    CHECK_OK(pindown_trim(rig.cache));
}

TEST_EACH(sliding_requests_register_little_more_than_they_ask, caching_monitors)
{
    rig.options.max_bytes = SIZE_MAX;
    rig_open(&rig, variant);
    slide(500, 1, false);
    slide(500, -1, false);
    slide(500, 1, true);
    rig_close(&rig);
}

TEST_EACH(shifting_requests_in_one_array_level_off, caching_monitors)
{
    const size_t size = pages(128);
    rig.options.max_bytes = SIZE_MAX;
    rig_open(&rig, variant);
    char *const array = map_small_pages(size);
    uint64_t random = 5;
    size_t pins_at_half = 0;
    for (int i = 0; i < 10000; i++) {
        const size_t len = 1 + test_random(&random) % (size / 8);
        char *const start = array + test_random(&random) % (size - len + 1);
        struct pindown_ref *const ref = rig_get(&rig, start, len, 0);
        rig_check(&rig, ref, start + len - 1, 1);
        CHECK(behind(ref)->addr >= array && behind(ref)->addr + behind(ref)->len <= array + size);
        pindown_put(ref);
        if (i == 5000)
            pins_at_half = rig.pins;
    }
    CHECK_OP(rig.pins, <=, 300);
    CHECK_OP(rig.pins - pins_at_half, <=, 10);
    CHECK_OP(rig.live_bytes, <=, 4 * size);
    rig_close(&rig);
}

TEST_EACH(remote_write_after_local_use_gets_the_right, all_monitors)
{
    rig_open(&rig, variant);
    char *const array = map(pages(2));
    rig_use(&rig, array, pages(2));
    struct pindown_ref *const ref = rig_get(&rig, array + 100, 200, PINDOWN_REMOTE_WRITE);
    CHECK_EQ(behind(ref)->access & REMOTE, PINDOWN_REMOTE_WRITE);
    CHECK(behind(ref)->addr == array + 100 && behind(ref)->len == 200);
    rig_check(&rig, ref, array + 100, 200);
    pindown_put(ref);
    pindown_put(rig_get(&rig, array + 100, 200, PINDOWN_REMOTE_WRITE));
    CHECK_EQ(rig_last_get_hit(), variant != PINDOWN_MONITOR_DISABLED);
    rig_close(&rig);
}

TEST_EACH(a_read_only_export_never_becomes_writable, all_monitors)
{
    rig_open(&rig, variant);
    char *const array = map(pages(2));
    for (int round = 0; round < 2; round++) {
        pindown_put(rig_get(&rig, array, pages(2), PINDOWN_REMOTE_READ | PINDOWN_REMOTE_WRITE));
        struct pindown_ref *const ref = rig_get(&rig, array, pages(1), PINDOWN_REMOTE_READ);
        CHECK_EQ(behind(ref)->access & REMOTE, PINDOWN_REMOTE_READ);
        pindown_put(ref);
    }
    rig_close(&rig);
}

enum { SPAN = 512 };
static char *span;
static unsigned char asked[SPAN]; /* the remote rights that any request has named, by byte */

static int pin_only_what_was_asked(struct rig *self, const struct pindown_request *req)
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
    rig.before_pin = pin_only_what_was_asked;
    rig_open(&rig, variant);
    char *const array = map(pages(2));
    span = array + pages(1) - SPAN / 2;
    uint64_t random = 7;
    for (int i = 0; i < 2000; i++) {
        if (i % 40 == 0) {
            CHECK_OK(pindown_trim(rig.cache));
            memset(asked, 0, sizeof asked);
        }
        const size_t len = 1 + test_random(&random) % 64;
        const size_t start = test_random(&random) % (SPAN - len);
        const unsigned access = test_random(&random) % (i % 2 ? 16 : 4);
        for (size_t byte = start; byte < start + len; byte++)
            asked[byte] |= access & REMOTE;
        struct pindown_ref *const ref = rig_get(&rig, span + start, len, access);
        if (access & REMOTE)
            CHECK_EQ(behind(ref)->access & REMOTE, access & REMOTE);
        pindown_put(ref);
    }
    CHECK_OP(rig_stats(&rig).hits, >, 100);
    rig_close(&rig);
}

TEST_EACH(alignment_widens_local_requests_only, all_monitors)
{
    rig.backend.alignment = 256;
    rig_open(&rig, variant);
    char *const page = map(pages(1));
    struct pindown_ref *ref;
    CHECK_EQ(pindown_get(rig.cache, page + 1, 255, PINDOWN_REMOTE_READ, &ref), -EINVAL);
    CHECK_EQ(pindown_get(rig.cache, page, 255, PINDOWN_REMOTE_READ, &ref), -EINVAL);
    CHECK_EQ(rig.pins, 0);
    ref = rig_get(&rig, page + 1, 300, 0);
    CHECK((uintptr_t)behind(ref)->addr % 256 == 0 && behind(ref)->len % 256 == 0);
    pindown_put(ref);
    pindown_put(rig_get(&rig, page + 256, 256, PINDOWN_REMOTE_READ));
    rig_close(&rig);
}

/* As verbs does; io_uring takes no read-only memory at all. */
static int pin_with_the_rights_asked(struct rig *self, const struct pindown_request *req)
{
    (void)self;
    const bool writes = req->access & ~(unsigned)PINDOWN_REMOTE_READ;
    return writes && (char *)req->addr < span + pages(1) ? -EFAULT : 0;
}

TEST_EACH(read_only_memory_is_registered_for_reading, all_monitors)
{
    rig = (struct rig){.on_paper = true, .before_pin = pin_with_the_rights_asked};
    rig_open(&rig, variant);
    span = memset(map_apart(pages(3)), 1, pages(3));
    CHECK_EQ(mprotect(span, pages(1), PROT_READ), 0);
    for (int round = 0; round < 2; round++) {
        pindown_put(rig_get(&rig, span, pages(1), 0));
        CHECK_EQ(rig_last_get_hit(), round && variant != PINDOWN_MONITOR_DISABLED);
    }
    /* Merging either of the last two with the one before would ask to write the first page. */
    pindown_put(rig_get(&rig, span, pages(2), 0));
    pindown_put(rig_get(&rig, span + pages(1), pages(2), PINDOWN_LOCAL_WRITE));
    pindown_put(rig_get(&rig, span, pages(3), 0));
    struct pindown_ref *ref;
    CHECK_EQ(pindown_get(rig.cache, span, 8, PINDOWN_LOCAL_WRITE, &ref), -EFAULT);
    rig_close(&rig);
}

/* The entry outlives the mprotect(), and a device would refuse to register it again. */
TEST_EACH(a_request_never_fails_for_a_neighbour_that_it_overlaps, caching_monitors)
{
    rig_open(&rig, variant);
    char *const array = map_apart(pages(3));
    rig_use(&rig, array, pages(2));
    CHECK_EQ(mprotect(array, pages(1), PROT_NONE), 0);
    rig_use(&rig, array + pages(1), pages(2));
    rig_close(&rig);
}

static void expect_error(const void *addr, size_t len, unsigned access, unsigned flags, int error)
{
    const struct pindown_request request = {sizeof request, (void *)addr, len, access, flags};
    struct pindown_ref *ref = NULL;
    const size_t pins = rig.pins;
    CHECK_EQ(pindown_get_ex(rig.cache, &request, &ref), error);
    if (!flags)
        CHECK_EQ(pindown_get(rig.cache, addr, len, access, &ref), error);
    CHECK(!ref && rig.pins == pins);
}

/* A thread's first error allocates its message, for which musl maps a page into the top hole. */
static char *map_for_a_hole(void)
{
    char *const array = secluded_pages(pages(5)) + pages(1);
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
    /* Addresses that differ from the array's only in bits that a table may leave out. */
    for (unsigned bit = 47; bit < 56; bit++)
        if (!((uintptr_t)array >> bit & 1))
            expect_error(array + ((uintptr_t)1 << bit), 8, 0, 0, -EFAULT);
}

TEST_EACH(a_bad_request_is_an_error_and_registers_nothing, all_monitors)
{
    rig_open(&rig, variant);
    char *const array = map_for_a_hole();
    rig_prove(&rig);
    unmap(array + pages(1), pages(1));
    expect_errors_around(array);
    /* Again where the hit path has something to find. */
    for (int round = 0; round < 2; round++) {
        rig_use(&rig, array, pages(1));
        rig_use(&rig, array + pages(2), pages(1));
    }
    expect_errors_around(array);
    rig_close(&rig);
}

/* A device that pins on demand accepts a hole. What is mapped there later is not watched. */
TEST_EACH(a_hole_is_an_error_even_if_the_device_would_take_it, watching_monitors)
{
    rig.on_paper = true;
    rig_open(&rig, variant);
    char *const array = map_for_a_hole();
    rig_use(&rig, array, pages(3));
    unmap(array + pages(1), pages(1));
    expect_error(array, pages(3), 0, 0, -EFAULT);
    rig_close(&rig);
}

TEST_EACH(a_range_over_several_mappings_is_watched_in_each, watching_monitors)
{
    rig_open(&rig, variant);
    char *const array = map_apart(pages(3));
    for (size_t i = 0; i < 3; i++) {
        CHECK_EQ(madvise(array + pages(1), pages(1), MADV_DONTDUMP), 0);
        CHECK(!rig_use(&rig, array, pages(3)));
        CHECK(rig_use(&rig, array, pages(3)));
        if (rig_info(&rig).monitor == PINDOWN_MONITOR_MEMHOOKS)
            map_at(array + pages(i), pages(1));
        else
            raw_replace(array + pages(i), pages(1));
    }
    CHECK(!rig_use(&rig, array, pages(3)));
    rig_close(&rig);
}

TEST_EACH(one_shared_page_keeps_the_whole_range_uncached, watching_monitors)
{
    rig.on_paper = true; /* on Linux 6.1 io_uring takes one kind of memory at a time */
    rig_open(&rig, variant);
    char *const array = map_apart(pages(3));
    rig_use(&rig, array, pages(3));
    const int fd = memfd_create("middle", 0);
    CHECK_EQ(ftruncate(fd, (off_t)pages(1)), 0);
    CHECK(mmap(array + pages(1), pages(1), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0) ==
          array + pages(1));
    for (int round = 0; round < 2; round++) {
        CHECK(!rig_use(&rig, array, pages(3)));
        CHECK(ftruncate(fd, 0) == 0 && ftruncate(fd, (off_t)pages(1)) == 0);
    }
    CHECK_EQ(rig_stats(&rig).uncached[PINDOWN_UNCACHED_SHARED], 2);
    rig_close(&rig);
}
