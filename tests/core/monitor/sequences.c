/* SPDX-License-Identifier: MIT */
/* Tests for stale hits that take more than one cache, or more than one call, to bring about. */
#include "scenarios/memory_calls.h"
#include "support/harness.h"
#include "support/pinned.h"

#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static const char *const monitors[] = {"auto", "strict", "userfaultfd", "memhooks", "manual", NULL};
static const char *const event_monitors[] = {"auto", "strict", "userfaultfd", NULL};

#define PAGE ((size_t)sysconf(_SC_PAGESIZE))
#define LEN (4 * PAGE)

/* The buffer is followed by LEN inaccessible bytes, into which it can grow. */
static char *map_buffer(void)
{
    char *const room = mmap(NULL, 2 * LEN + 2 * PAGE, PROT_NONE, ANONYMOUS, -1, 0);
    CHECK(room != MAP_FAILED);
    CHECK_EQ(mprotect(room + PAGE, LEN, READ_WRITE), 0);
    return room + PAGE;
}

static bool is_hit(struct device *device, char *buffer)
{
    const uint64_t hits = pinned_stats(device).hits;
    CHECK(pinned_use(device, buffer, LEN));
    return pinned_stats(device).hits > hits;
}

/* A monitor may distrust a range for a moment after a discard; the watchdog bounds the wait. */
static void make_cached(struct device *device, char *buffer)
{
    while (!is_hit(device, buffer))
        usleep(100);
}

static void replace(char *buffer)
{
    CHECK_EQ(munmap(buffer, LEN), 0);
    CHECK(raw_mmap(buffer, LEN, ANONYMOUS | MAP_FIXED_NOREPLACE) == buffer);
}

static void discard_without_libc(char *buffer)
{
    CHECK_EQ(raw_syscall(SYS_madvise, (long)buffer, (long)LEN, MADV_DONTNEED, 0, 0, 0), 0);
}

static struct device *open_with_events(enum pindown_monitor monitor)
{
    pinned_close(pinned_open(PINDOWN_MONITOR_USERFAULTFD));
    return pinned_open(monitor);
}

TEST_EACH(two_caches_both_miss_whichever_monitor_the_other_has, monitors)
{
    for (enum pindown_monitor other = 0; other < PINDOWN_MONITOR_MANUAL; other++) {
        struct device *const first = pinned_open(variant), *const second = pinned_open(other);
        char *const buffer = map_buffer();
        make_cached(first, buffer);
        make_cached(second, buffer);
        replace(buffer);
        CHECK_EQ(pinned_use(first, buffer, LEN), variant != PINDOWN_MONITOR_MANUAL);
        CHECK(!is_hit(second, buffer));
        pinned_close(first);
        pinned_close(second);
    }
}

TEST_EACH(closing_one_cache_leaves_the_other_hitting_and_monitoring, monitors)
{
    for (enum pindown_monitor other = 0; other < PINDOWN_MONITOR_MANUAL; other++) {
        struct device *const closed = pinned_open(other), *const kept = pinned_open(variant);
        char *const buffer = map_buffer();
        make_cached(closed, buffer);
        make_cached(kept, buffer);
        pinned_close(closed);
        CHECK(is_hit(kept, buffer));
        replace(buffer);
        CHECK_EQ(pinned_use(kept, buffer, LEN), variant != PINDOWN_MONITOR_MANUAL);
        pinned_close(kept);
    }
}

TEST_EACH(ending_one_entry_leaves_its_mapping_monitored, event_monitors)
{
    struct device *const first = open_with_events(variant), *const second = pinned_open(variant);
    char *const buffer = map_buffer();
    make_cached(first, buffer);
    make_cached(second, buffer);
    pinned_close(first);
    discard_without_libc(buffer);
    CHECK(!is_hit(second, buffer));
    pinned_close(second);
}

TEST_EACH(a_mapping_is_monitored_anew_after_the_monitor_has_stopped, event_monitors)
{
    char *const buffer = map_buffer();
    for (unsigned round = 0; round < 3; round++) {
        struct device *const device = open_with_events(variant);
        make_cached(device, buffer);
        discard_without_libc(buffer);
        CHECK(!is_hit(device, buffer));
        pinned_close(device);
    }
}

TEST_EACH(a_moved_mapping_is_monitored_at_its_new_address, event_monitors)
{
    struct device *const device = open_with_events(variant);
    char *const from = map_buffer(), *const to = map_buffer();
    make_cached(device, from);
    CHECK(mremap(from, LEN, LEN, MREMAP_MAYMOVE | MREMAP_FIXED, to) == to);
    make_cached(device, to);
    discard_without_libc(to);
    CHECK(!is_hit(device, to));
    pinned_close(device);
}

static const char *const growths[] = {"mremap", "mmap", "mprotect", NULL};

TEST_EACH(memory_added_behind_a_monitored_mapping_is_monitored_too, growths)
{
    struct device *const device = open_with_events(PINDOWN_MONITOR_AUTO);
    char *const buffer = map_buffer(), *const added = buffer + LEN;
    make_cached(device, buffer);
    if (variant == 0)
        CHECK(munmap(added, LEN) == 0 && mremap(buffer, LEN, 2 * LEN, 0) == buffer);
    else if (variant == 1)
        CHECK(raw_mmap(added, LEN, ANONYMOUS | MAP_FIXED) == added);
    else
        CHECK_EQ(mprotect(added, LEN, READ_WRITE), 0);
    make_cached(device, added);
    discard_without_libc(added);
    CHECK(!is_hit(device, added));
    pinned_close(device);
}

TEST_EACH(a_failed_unmap_leaves_the_mapping_monitored, event_monitors)
{
    struct device *const device = open_with_events(variant);
    char *const buffer = map_buffer();
    make_cached(device, buffer);
    CHECK_EQ(munmap(buffer, SIZE_MAX / 2), -1);
    CHECK_EQ(munmap(buffer + 1, LEN), -1);
    CHECK(mremap(buffer, LEN, 2 * LEN, 0) == MAP_FAILED);
    CHECK(mmap(buffer, LEN, READ_WRITE, MAP_PRIVATE | MAP_FIXED, -1, 0) == MAP_FAILED);
    make_cached(device, buffer);
    discard_without_libc(buffer);
    CHECK(!is_hit(device, buffer));
    pinned_close(device);
}

TEST_EACH(a_discard_that_fails_at_a_hole_still_counts, monitors)
{
    struct device *const device = pinned_open(variant);
    char *const buffer = map_buffer();
    make_cached(device, buffer);
    CHECK_EQ(munmap(buffer + LEN, PAGE), 0);
    CHECK_EQ(madvise(buffer, LEN + PAGE, MADV_DONTNEED), -1);
    CHECK_EQ(pinned_use(device, buffer, LEN), variant != PINDOWN_MONITOR_MANUAL);
    pinned_close(device);
}

TEST_EACH(a_release_of_one_byte_takes_its_whole_page, monitors)
{
    struct device *const device = pinned_open(variant);
    char *const buffer = map_buffer(), *const tail = buffer + PAGE - 64;
    device->access = PINDOWN_REMOTE_READ;
    CHECK(pinned_use(device, tail, 64) && pinned_use(device, tail, 64));
    CHECK_EQ(pinned_stats(device).hits, 1);
    CHECK_EQ(madvise(buffer, 1, MADV_DONTNEED), 0);
    CHECK_EQ(pinned_use(device, tail, 64), variant != PINDOWN_MONITOR_MANUAL);
    pinned_close(device);
}

TEST_EACH(a_held_registration_keeps_its_old_pages_and_a_new_get_has_the_new, monitors)
{
    struct device *const device = pinned_open(variant);
    char *const buffer = map_buffer();
    memset(buffer, 'o', LEN);
    struct pindown_ref *old;
    CHECK_OK(pindown_get(device->cache, buffer, LEN, 0, &old));
    replace(buffer);
    CHECK_EQ(pinned_use(device, buffer, LEN), variant != PINDOWN_MONITOR_MANUAL);
    char seen;
    CHECK_OK(device->read(device, old, buffer, 1, &seen));
    CHECK_EQ(seen, 'o');
    pindown_put(old);
    pinned_close(device);
}
