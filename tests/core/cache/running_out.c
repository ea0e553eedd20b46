/* SPDX-License-Identifier: MIT */
/* Tests a cache when the device, the lock limit, descriptors, threads or address space run out. */
#include "fixture.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

enum { CAPACITY = 64 };

static struct fixture fixture;
static int full_error;

static int pin_within_capacity(struct fixture *self, const struct pindown_request *req)
{
    (void)req;
    return self->live < CAPACITY ? 0 : full_error;
}

static int expect_refusal(void *addr, size_t len)
{
    struct pindown_ref *ref = NULL;
    const size_t pins = fixture.pins;
    pindown_fail(0, "%s", "");
    const int error = pindown_get(fixture.cache, addr, len, 0, &ref);
    CHECK(!ref && fixture.pins == pins && strlen(pindown_last_error()) > 10);
    return error;
}

static void use_ten_thousand_then_hold_all(int monitor, int expected)
{
    const size_t buffers = CAPACITY + rounds(10000);
    fixture.before_pin = pin_within_capacity;
    fixture_open(&fixture, monitor);
    char *const array = map(pages(buffers));
    madvise(array, pages(buffers), MADV_NOHUGEPAGE);
    for (size_t i = 0; i < buffers; i++)
        CHECK(!fixture_use(&fixture, array + pages(i), 8));
    CHECK_EQ(fixture_use(&fixture, array + pages(buffers - 1), 8),
             monitor != PINDOWN_MONITOR_DISABLED);

    struct pindown_ref *held[CAPACITY];
    for (size_t i = 0; i < CAPACITY; i++)
        held[i] = fixture_get(&fixture, array + pages(i), 8, 0);
    CHECK_EQ(expect_refusal(array + pages(CAPACITY), 8), expected);
    pindown_put(held[0]);
    fixture_use(&fixture, array + pages(CAPACITY), 8);
    for (size_t i = 1; i < CAPACITY; i++) {
        fixture_check(&fixture, held[i], array + pages(i), 8);
        pindown_put(held[i]);
    }
    fixture_close(&fixture);
}

TEST_EACH(a_device_that_declares_64_registrations, all_monitors)
{
    fixture.backend.max_regions = CAPACITY;
    full_error = -EIO; /* the cache must never get this far */
    use_ten_thousand_then_hold_all(variant, -ENOSPC);
}

TEST_EACH(a_device_that_just_fails_past_64_registrations, all_monitors)
{
    static const int errors[] = {-ENOMEM, -ENOSPC, -EAGAIN};
    full_error = errors[variant % 3];
    use_ten_thousand_then_hold_all(variant, full_error);
}

static int failing_pin(struct fixture *self, const struct pindown_request *req)
{
    (void)self, (void)req;
    return full_error;
}

TEST_EACH(a_device_that_is_always_full_ends_the_retries, caching_monitors)
{
    fixture_open(&fixture, variant);
    char *const array = map(pages(9));
    for (size_t i = 0; i < 8; i++)
        fixture_use(&fixture, array + pages(i), 8);
    fixture.before_pin = failing_pin;
    full_error = -EACCES;
    CHECK_EQ(expect_refusal(array + pages(8), 8), -EACCES);
    CHECK_EQ(fixture.live, 8);
    full_error = -EAGAIN;
    CHECK_EQ(expect_refusal(array + pages(8), 8), -EAGAIN);
    CHECK_EQ(fixture.live, 0);
    fixture.before_pin = NULL;
    fixture_expect_working(&fixture);
    fixture_close(&fixture);
}

static void refuse_what_never_fits(int monitor)
{
    fixture_open(&fixture, monitor);
    char *const array = map(pages(16));
    fixture_use(&fixture, array + pages(15), 8);
    CHECK_EQ(expect_refusal(array, pages(4) + 1), -EMSGSIZE);
    CHECK_EQ(expect_refusal(array, pages(16)), -EMSGSIZE);
    CHECK_EQ(fixture_use(&fixture, array + pages(15), 8), monitor != PINDOWN_MONITOR_DISABLED);
    /* Merging these two would pass the limit. */
    fixture_use(&fixture, array, pages(4));
    fixture_use(&fixture, array + pages(2), pages(4));
}

static int pin_four_pages_at_most(struct fixture *self, const struct pindown_request *req)
{
    (void)self;
    CHECK_OP(req->len, <=, pages(4));
    return 0;
}

TEST_EACH(a_buffer_above_the_largest_size_is_refused_not_shortened, all_monitors)
{
    fixture.backend.max_len = pages(4);
    fixture.before_pin = pin_four_pages_at_most;
    refuse_what_never_fits(variant);
    /* It fits as it is, but not once it is rounded to pages. */
    fixture_use(&fixture, map(pages(5)) + 100, pages(4));
    fixture_close(&fixture);
}

static int pin_four_pages_in_all(struct fixture *self, const struct pindown_request *req)
{
    CHECK_OP(self->live_bytes + req->len, <=, pages(4));
    return 0;
}

TEST_EACH(a_buffer_above_the_byte_limit_evicts_nothing, all_monitors)
{
    fixture.options.max_bytes = pages(4);
    fixture.before_pin = pin_four_pages_in_all;
    refuse_what_never_fits(variant);
    fixture_close(&fixture);
}

TEST_EACH(freed_memory_does_not_stay_pinned, detecting_monitors)
{
    enum { BUFFERS = 500 };
    fixture_open(&fixture, variant);
    char *const hot = map_apart(pages(1)), *const array = map(pages(BUFFERS));
    madvise(array, pages(BUFFERS), MADV_NOHUGEPAGE);
    fixture_use(&fixture, hot, 8);
    for (size_t i = 0; i < BUFFERS; i++) {
        fixture_use(&fixture, array + pages(i), 8);
        /* No address is used again, so no lookup finds the dead entry and unpins it. */
        CHECK_EQ(madvise(array + pages(i), pages(1), MADV_DONTNEED), 0);
        CHECK_OP(fixture.live, <=, 64);
    }
    for (size_t i = 0; i < 100; i++)
        fixture_use(&fixture, array + pages(i), 8);
    unmap(array, pages(BUFFERS));
    /* From here on there are only hits, which must unpin the dead entries too. */
    for (size_t i = 0; i < 100; i++)
        CHECK(fixture_use(&fixture, hot, 8));
    CHECK_EQ(fixture.live, 1);
    fixture_close(&fixture);
}

enum { LOCK_LIMIT = 2 << 20, PIECE = 64 << 10, PIECES = 128 };

static char *limit_locking(void)
{
    set_limit(RLIMIT_MEMLOCK, LOCK_LIMIT);
    become_ordinary_user();
    char *const array = map(PIECES * PIECE);
    madvise(array, PIECES * PIECE, MADV_NOHUGEPAGE);
    if (mlock(array, 2 * LOCK_LIMIT) == 0)
        test_skip("the lock limit is not enforced");
    return array;
}

TEST_EACH(a_small_lock_limit_is_shared_with_the_host, caching_monitors)
{
    char *const array = limit_locking();
    struct device *const devices[] = {pinned_open(variant), pinned_open(variant)};
    for (size_t i = 0; i < PIECES; i++) {
        /* The first cache has used up the shared budget by the time that the second starts. */
        struct device *const device = devices[i >= PIECES / 2];
        const uint64_t hits = pinned_stats(device).hits;
        CHECK(pinned_use(device, array + i * PIECE, PIECE));
        CHECK(pinned_use(device, array + i * PIECE, PIECE));
        CHECK_EQ(pinned_stats(device).hits, hits + 1);
        CHECK_OP(pinned_stats(devices[0]).bytes_pinned + pinned_stats(devices[1]).bytes_pinned, <=,
                 LOCK_LIMIT / 2);
    }
    pinned_close(devices[0]);
    pinned_close(devices[1]);
}

TEST_EACH(a_buffer_near_the_lock_limit_works_and_one_past_it_fails, all_monitors)
{
    char *const array = limit_locking();
    struct device *const device = pinned_open(variant);
    for (size_t i = PIECES / 2; i < PIECES; i++)
        CHECK(pinned_use(device, array + i * PIECE, PIECE));
    CHECK(pinned_use(device, array, LOCK_LIMIT / 4 * 3));
    CHECK_OP(pinned_stats(device).bytes_pinned, <=, LOCK_LIMIT / 2);
    struct pindown_ref *ref;
    CHECK_EQ(pindown_get(device->cache, array, 2 * LOCK_LIMIT, 0, &ref), -ENOMEM);
    CHECK(strstr(pindown_last_error(), "limit"));
    CHECK(pinned_use(device, array, PIECE));
    pinned_close(device);
}

/* Checks that the device sees the right bytes, whether or not anything is cached. */
static void use_and_replace(void)
{
    char *const page = map_apart(pages(1));
    for (int i = 0; i < 3; i++) {
        fixture_use(&fixture, page, 8);
        fixture_use(&fixture, page, 8);
        map_at(page, pages(1));
    }
}

TEST_EACH(a_miss_with_no_descriptor_left, detecting_monitors)
{
    fixture_open(&fixture, variant);
    set_limit(RLIMIT_NOFILE, 3);
    use_and_replace();
    set_limit(RLIMIT_NOFILE, 100);
    fixture_expect_working(&fixture);
    fixture_close(&fixture);
}

/* An open that fails must say so, and leave a process in which the next one works. */
static void open_under_limit(int monitor, int resource, size_t value)
{
    const pid_t child = child_start();
    if (child != 0) {
        child_wait(child);
        return;
    }
    struct rlimit before;
    CHECK_EQ(getrlimit(resource, &before), 0);
    fixture.pins_nothing = true;
    set_limit(resource, value);
    const int error = fixture_try_open(&fixture, monitor);
    set_limit(resource, before.rlim_cur);
    if (error == 0) {
        use_and_replace();
        CHECK_OK(pindown_close(fixture.cache));
    } else {
        CHECK(error == -ENOMEM || (error == -ENOSYS && monitor != PINDOWN_MONITOR_AUTO));
        CHECK_OP(strlen(pindown_last_error()), >, 10);
    }
    fixture = (struct fixture){0};
    fixture_open(&fixture, monitor);
    fixture_expect_working(&fixture);
    child_done();
}

TEST_EACH(an_open_with_few_descriptors_left, detecting_monitors)
{
    const size_t first_free = (size_t)dup(STDOUT_FILENO);
    close((int)first_free);
    for (size_t spare = 0; spare < 6; spare++)
        open_under_limit(variant, RLIMIT_NOFILE, first_free + spare);
}

TEST_EACH(an_open_with_little_address_space_left, detecting_monitors)
{
    const size_t used = read_number("/proc/self/status", "VmSize:") << 10;
    for (size_t spare = 64 << 10; spare <= (size_t)1 << 32; spare *= 4)
        open_under_limit(variant, RLIMIT_AS, used + spare);
}

TEST_EACH(an_open_with_no_thread_left, detecting_monitors)
{
    become_ordinary_user();
    open_under_limit(variant, RLIMIT_NPROC, 1);
}

/* Batch systems limit the address space, and a reservation counts against it in full. */
TEST_EACH(a_limited_address_space_stays_the_programs, detecting_monitors)
{
    const size_t spare = (size_t)1 << 30;
    set_limit(RLIMIT_AS, (read_number("/proc/self/status", "VmSize:") << 10) + spare);
    fixture_open(&fixture, variant);
    fixture_expect_working(&fixture);
    unmap(map(spare / 4 * 3), spare / 4 * 3);
    fixture_close(&fixture);
}
