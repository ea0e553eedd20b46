/* SPDX-License-Identifier: MIT */
/*
 * Tests those rows of the manual's table of monitors that "pindown check" has no scenario for. Each
 * case expects one letter for each monitor: C if the release is caught, N if the memory is not
 * cached, and S if the hit is stale, which the manual calls blind.
 */
#include "scenarios/memory_calls.h"
#include "support/far_pages.h"
#include "support/host.h"
#include "support/pinned.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/shm.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static const char *const monitors[] = {"auto", "strict", "userfaultfd", "memhooks", NULL};

static char *buffer, *alias;
static size_t page;
static int file;

static void reserve(void)
{
    page = (size_t)getpagesize();
    buffer = reserve_far_pages(3 * page) + page;
}

static void attach_segment(void)
{
    reserve();
    const int id = shmget(IPC_PRIVATE, page, 0600);
    if (id < 0)
        test_skip("needs SysV shared memory");
    const void *const attached = shmat(id, buffer, SHM_REMAP);
    alias = shmat(id, NULL, 0);
    CHECK_EQ(shmctl(id, IPC_RMID, NULL), 0);
    CHECK(attached == buffer && alias != MAP_FAILED);
}

static void map_file(void)
{
    reserve();
    file = memfd_create("shared", 0);
    CHECK_EQ(ftruncate(file, (off_t)page), 0);
    CHECK(mmap(buffer, page, READ_WRITE, MAP_SHARED | MAP_FIXED, file, 0) == buffer);
    alias = mmap(NULL, page, READ_WRITE, MAP_SHARED, file, 0);
    CHECK(alias != MAP_FAILED);
}

static void remove_through_alias(void)
{
    CHECK_EQ(madvise(alias, page, MADV_REMOVE), 0);
}

static void remove_in_a_child(void)
{
    const pid_t child = fork();
    if (child == 0) {
        remove_through_alias();
        _exit(EXIT_SUCCESS);
    }
    int status;
    CHECK_EQ(waitpid(child, &status, 0), child);
    CHECK_EQ(status, 0);
}

static void remove_without_libc(void)
{
    CHECK_EQ(raw_syscall(SYS_madvise, (long)buffer, (long)page, MADV_REMOVE, 0, 0, 0), 0);
}

static void discard_without_libc(void)
{
    CHECK_EQ(raw_syscall(SYS_madvise, (long)buffer, (long)page, MADV_DONTNEED, 0, 0, 0), 0);
}

static void map_over_without_libc(void)
{
    CHECK(raw_mmap(buffer, page, ANONYMOUS | MAP_FIXED) == buffer);
}

static void detach_without_libc(void)
{
    CHECK_EQ(raw_syscall(SYS_shmdt, (long)buffer, 0, 0, 0, 0, 0), 0);
    CHECK(raw_mmap(buffer, page, ANONYMOUS) == buffer);
}

static void map_over(void)
{
    CHECK(mmap(buffer, page, READ_WRITE, ANONYMOUS | MAP_FIXED, -1, 0) == buffer);
}

static void rearrange(void)
{
    CHECK(ftruncate(file, 2 * (off_t)page) == 0 && remap_file_pages(buffer, page, 0, 1, 0) == 0);
}

static void rearrange_without_libc(void)
{
    CHECK_EQ(ftruncate(file, 2 * (off_t)page), 0);
    CHECK_EQ(raw_syscall(SYS_remap_file_pages, (long)buffer, (long)page, 0, 1, 0, 0), 0);
}

static void truncate_file(void)
{
    CHECK(ftruncate(file, 0) == 0 && ftruncate(file, (off_t)page) == 0);
}

static void truncate_by_opening(void)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    CHECK(open(path, O_RDWR | O_TRUNC) >= 0 && ftruncate(file, (off_t)page) == 0);
}

static bool use(struct device *device, unsigned flags)
{
    const struct pindown_request request = {sizeof request, buffer, page, device->access, flags};
    struct pindown_ref *ref;
    CHECK_OK(pindown_get_ex(device->cache, &request, &ref));
    const bool fresh = pinned_fresh(device, ref, buffer, page);
    pindown_put(ref);
    return fresh;
}

static struct device *open_exactly(int monitor)
{
    struct device *const device = pinned_open((enum pindown_monitor)monitor);
    struct pindown_monitor_info info = {.size = sizeof info};
    CHECK_OK(pindown_describe(device->cache, &info));
    if (info.monitor != (uint32_t)monitor)
        test_skip("%s", info.why);
    return device;
}

static void expect(int monitor, unsigned flags, void (*release)(void), const char *expected)
{
    struct device *const device = open_exactly(monitor);
    CHECK(use(device, flags) && use(device, flags));
    const bool cached = pinned_stats(device).hits;
    release();
    const int found = !use(device, flags) ? 'S' : cached ? 'C' : 'N';
    if (found != expected[monitor])
        FAIL("%c, not %c", found, expected[monitor]);
}

TEST_EACH(a_segment_is_emptied_through_another_attachment, monitors)
{
    attach_segment();
    expect(variant, 0, remove_through_alias, "CCNC");
}

TEST_EACH(a_segment_is_emptied_by_another_process, monitors)
{
    attach_segment();
    expect(variant, 0, remove_in_a_child, "SSNS");
}

TEST_EACH(a_segment_is_emptied_without_libc, monitors)
{
    attach_segment();
    expect(variant, 0, remove_without_libc, "SSNS");
}

TEST_EACH(a_segment_is_mapped_over_without_libc, monitors)
{
    attach_segment();
    expect(variant, 0, map_over_without_libc, "CCNS");
}

TEST_EACH(a_segment_is_detached_without_libc, monitors)
{
    attach_segment();
    expect(variant, 0, detach_without_libc, "CCNS");
}

TEST_EACH(an_opted_in_file_is_mapped_over, monitors)
{
    map_file();
    expect(variant, PINDOWN_REQUEST_SHARED, map_over, "CCCC");
}

TEST_EACH(an_opted_in_file_is_truncated, monitors)
{
    map_file();
    expect(variant, PINDOWN_REQUEST_SHARED, truncate_file, "CCCC");
}

TEST_EACH(an_opted_in_file_is_truncated_by_an_open, monitors)
{
    map_file();
    expect(variant, PINDOWN_REQUEST_SHARED, truncate_by_opening, "SSCS");
}

TEST_EACH(a_checked_file_is_truncated_by_an_open, monitors)
{
    map_file();
    expect(variant, 0, truncate_by_opening, has_maps_query() ? "CCCC" : "CCNC");
}

static const char *const kernels_and_monitors[] = {
    "auto",       "strict",          "userfaultfd",  "memhooks", "old/auto",
    "old/strict", "old/userfaultfd", "old/memhooks", NULL};

/* The variants from the fifth on are as before Linux 6.11. */
static void expect_if_checked(int variant, void (*release)(void), const char *on_old_kernels)
{
    if (variant >= 4)
        deny_maps_query();
    map_file();
    expect(variant % 4, 0, release, has_maps_query() ? "CCCC" : on_old_kernels);
}

TEST_EACH(a_checked_file_is_mapped_over_without_libc, kernels_and_monitors)
{
    expect_if_checked(variant, map_over_without_libc, "CCNS");
}

TEST_EACH(a_checked_file_is_rearranged_without_libc, kernels_and_monitors)
{
    expect_if_checked(variant, rearrange_without_libc, "SSNS");
}

TEST_EACH(an_opted_in_file_is_emptied_by_another_process, monitors)
{
    map_file();
    expect(variant, PINDOWN_REQUEST_SHARED, remove_in_a_child, "SSCS");
}

TEST_EACH(an_opted_in_file_is_emptied_through_another_mapping, monitors)
{
    map_file();
    expect(variant, PINDOWN_REQUEST_SHARED, remove_through_alias, "CCCC");
}

TEST_EACH(an_opted_in_file_is_mapped_over_without_libc, monitors)
{
    map_file();
    expect(variant, PINDOWN_REQUEST_SHARED, map_over_without_libc, "CCCS");
}

TEST_EACH(an_opted_in_file_is_rearranged, monitors)
{
    map_file();
    expect(variant, PINDOWN_REQUEST_SHARED, rearrange, has_maps_query() ? "CCCC" : "CCSC");
}

TEST_EACH(an_opted_in_file_is_rearranged_without_libc, monitors)
{
    map_file();
    expect(variant, PINDOWN_REQUEST_SHARED, rearrange_without_libc,
           has_maps_query() ? "SSCS" : "SSSS");
}

/* That goes unseen, but what the monitor remembers of the mapping must not blind it for good. */
TEST_EACH(a_file_that_was_rearranged_before_the_get_is_mapped_over, monitors)
{
    map_file();
    struct device *const device = open_exactly(variant);
    for (int i = 0; i < 2; i++) {
        CHECK(use(device, PINDOWN_REQUEST_SHARED));
        CHECK_OK(pindown_invalidate(device->cache, buffer, page));
    }
    rearrange_without_libc();
    expect(variant, PINDOWN_REQUEST_SHARED, map_over_without_libc, "CCCS");
}

/* The program's data is a private mapping of its file. */
TEST_EACH(an_opted_in_private_copy_is_discarded_without_libc, monitors)
{
    static _Alignas(64 << 10) char data[64 << 10] = {1};
    page = (size_t)getpagesize();
    buffer = data;
    struct statfs files;
    if (statfs("/proc/self/exe", &files) != 0 || files.f_type == TMPFS_MAGIC)
        test_skip("needs a file that userfaultfd cannot monitor, and this program is on tmpfs");
    expect(variant, PINDOWN_REQUEST_SHARED, discard_without_libc, "SNNS");
}

static bool is_cached(struct device *device)
{
    CHECK(use(device, 0));
    const uint64_t hits = pinned_stats(device).hits;
    CHECK(use(device, 0));
    return pinned_stats(device).hits > hits;
}

TEST_EACH(the_host_closes_the_descriptors, monitors)
{
    enum { FIRST = 500, END = 1024 };
    reserve();
    map_over();
    struct device *const device = open_exactly(variant);
    CHECK(is_cached(device));
    unsigned closed = 0;
    for (int fd = FIRST; fd < END; fd++)
        closed += close(fd) == 0;
    if (!closed || syscall(SYS_close_range, END, END, 0) != 0)
        test_skip("needs close_range, and a limit of more than %d descriptors", FIRST);

    const bool events = variant != PINDOWN_MONITOR_MEMHOOKS;
    CHECK_EQ(is_cached(device), !events || variant == PINDOWN_MONITOR_AUTO);
    if (events)
        discard_without_libc();
    CHECK(use(device, 0));
    map_over();
    CHECK_EQ(is_cached(device), !events);
}
