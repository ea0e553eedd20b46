/* SPDX-License-Identifier: MIT */
/*
 * Tests race windows and failures that interleave.c does not reach. Most cases run the conflicting
 * operation from a callback: at a test point, in the backend, or in a fork handler.
 */
#include "monitor/userfaultfd/descriptor.h"
#include "os/test_points.h"
#include "scenarios/memory_calls.h"
#include "support/far_pages.h"
#include "support/harness.h"
#include "support/pinned.h"

#include <errno.h>
#include <linux/capability.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static const char *const monitor_names[] = {"auto", "strict", "userfaultfd", "memhooks", NULL};

static struct device *device;
static char *buffer, *other;
static size_t page;

static char *lone_page(void)
{
    page = (size_t)getpagesize();
    char *const middle = reserve_far_pages(3 * page) + page;
    CHECK_EQ(mprotect(middle, page, READ_WRITE), 0);
    return middle;
}

static void map_over(char *addr)
{
    CHECK(mmap(addr, page, READ_WRITE, ANONYMOUS | MAP_FIXED, -1, 0) == addr);
}

static void must_hit_and_notice_releases(void)
{
    for (int i = 0; i < 2; i++) {
        CHECK(pinned_use(device, buffer, page));
        const uint64_t hits = pinned_stats(device).hits;
        CHECK(pinned_use(device, buffer, page));
        CHECK_EQ(pinned_stats(device).hits, hits + 1);
        map_over(buffer);
    }
}

static _Thread_local unsigned points_to_go; /* 0 on the event thread */

static void map_over_when_due(enum pd_test_point point)
{
    (void)point;
    if (points_to_go && --points_to_go == 0)
        map_over(other);
}

/*
 * The callback stands in for a signal handler. It releases pages on the interrupted thread, so a
 * hook that waited for that thread would hang.
 */
TEST_EACH(a_signal_handler_can_release_pages_at_every_test_point, monitor_names)
{
    buffer = lone_page();
    other = lone_page();
    pd_testing.at_point = map_over_when_due;
    device = pinned_open((enum pindown_monitor)variant);
    unsigned point = 0;
    while (points_to_go == 0) {
        CHECK(pinned_use(device, other, page));
        points_to_go = ++point;
        must_hit_and_notice_releases();
        CHECK_OK(pindown_invalidate(device->cache, buffer, page));
        const unsigned left = points_to_go;
        points_to_go = 0;
        CHECK(pinned_use(device, other, page));
        points_to_go = left;
    }
    CHECK_OP(point, >, 30);
}

static int file;

static void map_the_file_over(enum pd_test_point point)
{
    static bool done;
    if (point == PD_AT_MISS_QUERIED && !done) {
        done = true;
        CHECK(mmap(buffer, page, READ_WRITE, MAP_SHARED | MAP_FIXED, file, 0) == buffer);
    }
}

TEST_EACH(a_mapping_that_changes_after_the_query_is_not_remembered, monitor_names)
{
    buffer = lone_page();
    file = memfd_create("shared", MFD_ALLOW_SEALING); /* so that it is not cached */
    CHECK_EQ(ftruncate(file, (off_t)page), 0);
    device = pinned_open((enum pindown_monitor)variant);
    pd_testing.at_point = map_the_file_over;
    pinned_use(device, buffer, page);
    CHECK_OK(pindown_invalidate(device->cache, buffer, page));

    CHECK(pinned_use(device, buffer, page));
    CHECK(ftruncate(file, 0) == 0 && ftruncate(file, (off_t)page) == 0);
    CHECK(pinned_use(device, buffer, page));
    CHECK_OP(pinned_stats(device).uncached[PINDOWN_UNCACHED_SHARED], >=, 2);
}

/* These are volatile, since libc declares that its memory calls never call back into this file. */
static volatile enum pd_test_point interrupt_at;
static void (*volatile interruption)(void);

static void interrupt_once(enum pd_test_point point)
{
    void (*const run)(void) = interruption;
    if (point == interrupt_at && run && syscall(SYS_gettid) == getpid()) {
        interruption = NULL;
        run();
    }
}

/* Runs inner() on the same thread when outer() reaches the test point. */
static void interrupt(void (*outer)(void), enum pd_test_point point, void (*inner)(void))
{
    interrupt_at = point;
    interruption = inner;
    outer();
    CHECK(interruption == NULL);
}

static void open_for_interrupts(enum pindown_monitor monitor)
{
    pd_testing.at_point = interrupt_once;
    device = pinned_open(monitor);
}

static void attach_twice(void)
{
    page = (size_t)getpagesize();
    const int id = shmget(IPC_PRIVATE, page, 0600);
    if (id < 0)
        test_skip("needs SysV shared memory");
    buffer = shmat(id, NULL, 0);
    other = shmat(id, NULL, 0);
    CHECK_EQ(shmctl(id, IPC_RMID, NULL), 0);
    CHECK(buffer != MAP_FAILED && other != MAP_FAILED);
}

static void remove_through_other(void)
{
    CHECK_EQ(madvise(other, page, MADV_REMOVE), 0);
}

static void get_without_checking(void)
{
    struct pindown_ref *ref;
    CHECK_OK(pindown_get(device->cache, buffer, page, device->access, &ref));
    pindown_put(ref);
}

TEST_EACH(a_segment_is_emptied_through_its_alias_during_a_miss, monitor_names)
{
    attach_twice();
    open_for_interrupts((enum pindown_monitor)variant);
    for (enum pd_test_point point = PD_AT_MISS_PLANNED; point <= PD_AT_MISS_CHECKED; point++) {
        interrupt(get_without_checking, point, remove_through_other);
        CHECK(pinned_use(device, buffer, page));
        attach_twice();
    }
}

TEST(the_first_segment_is_pinned_while_its_alias_is_emptied)
{
    attach_twice();
    open_for_interrupts(PINDOWN_MONITOR_MEMHOOKS);
    interrupt(remove_through_other, PD_AT_HOOK_BEFORE, get_without_checking);
    CHECK(pinned_use(device, buffer, page));
}

static void unmap_buffer(void)
{
    CHECK_EQ(munmap(buffer, page), 0);
}

static void map_again_and_hit(void)
{
    CHECK(mmap(buffer, page, READ_WRITE, ANONYMOUS, -1, 0) == buffer);
    CHECK(pinned_use(device, buffer, page) && pinned_use(device, buffer, page));
    CHECK_EQ(pinned_stats(device).hits, 1);
}

TEST(addresses_are_cached_again_while_the_unmap_that_freed_them_is_in_progress)
{
    buffer = lone_page();
    open_for_interrupts(PINDOWN_MONITOR_MEMHOOKS);
    CHECK(pinned_use(device, buffer, page));
    interrupt(unmap_buffer, PD_AT_HOOK_CALLED, map_again_and_hit);
    must_hit_and_notice_releases();
}

static void unmap_two_pages(void)
{
    CHECK_EQ(munmap(buffer, 2 * page), 0);
}

/* This does the interrupted unmap's work, as the kernel could if that ran on another thread. */
static void hand_out_the_second_page(void)
{
    CHECK_EQ(raw_munmap(buffer, 2 * page), 0);
    CHECK(mmap(buffer + page, page, READ_WRITE, ANONYMOUS, -1, 0) == buffer + page);
}

static void pin_and_refill_the_first_page(void)
{
    interrupt(get_without_checking, PD_AT_MISS_PINNED, hand_out_the_second_page);
    CHECK(raw_mmap(buffer, page, ANONYMOUS) == buffer);
    CHECK(pinned_use(device, buffer, page));
}

TEST(the_rest_of_an_unmap_in_progress_stays_uncached)
{
    page = (size_t)getpagesize();
    buffer = reserve_far_pages(4 * page) + page;
    CHECK_EQ(mprotect(buffer, 2 * page, READ_WRITE), 0);
    open_for_interrupts(PINDOWN_MONITOR_MEMHOOKS);
    interrupt(unmap_two_pages, PD_AT_HOOK_BEFORE, pin_and_refill_the_first_page);
}

static void close_device(void)
{
    pinned_close(device);
}

static void open_device(void)
{
    device = pinned_open(PINDOWN_MONITOR_AUTO);
}

static void fork_and_run(void (*run)(void))
{
    const pid_t child = fork();
    if (child == 0) {
        run();
        _exit(EXIT_SUCCESS);
    }
    int status;
    CHECK_EQ(waitpid(child, &status, 0), child);
    CHECK_EQ(status, 0);
}

/*
 * Handlers that were registered before the library's run between its prepare handler and its
 * handler for the parent or the child.
 */
TEST(the_hosts_fork_handlers_can_close_and_open_caches)
{
    buffer = lone_page();
    CHECK_EQ(pthread_atfork(close_device, open_device, open_device), 0);
    open_device();
    fork_and_run(must_hit_and_notice_releases);
    must_hit_and_notice_releases();
}

static struct pindown_cache *cache;
static unsigned refusals;

static void *get_and_put(void *addr)
{
    struct pindown_ref *ref;
    CHECK_OK(pindown_get(cache, addr, page, 0, &ref));
    pindown_put(ref);
    return NULL;
}

/* This backend never has room for "other". Each time, a second thread refills the cache. */
static int pin_all_but_other(void *ctx, const struct pindown_request *req, void **handle)
{
    *handle = ctx;
    if (req->addr != other)
        return 0;
    CHECK_OP(++refusals, <, 5000);
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, NULL, get_and_put, buffer), 0);
    CHECK_EQ(pthread_join(thread, NULL), 0);
    return -ENOSPC;
}

static int unpin_nothing(void *ctx, void *handle)
{
    (void)ctx, (void)handle;
    return 0;
}

static void open_manual_cache(uint64_t flags)
{
    const struct pindown_backend backend = {sizeof backend, pin_all_but_other, unpin_nothing,
                                            .flags = flags};
    const struct pindown_options options = {sizeof options, .monitor = PINDOWN_MONITOR_MANUAL};
    buffer = lone_page();
    other = lone_page();
    CHECK_OK(pindown_open(&backend, NULL, &options, &cache));
}

TEST(a_pin_that_never_fits_gives_up_though_others_refill_the_cache)
{
    struct pindown_ref *ref;
    open_manual_cache(0);
    CHECK_EQ(pindown_get(cache, other, page, 0, &ref), -ENOSPC);
    CHECK_OP(refusals, >, 1);
}

static int look_up(void)
{
    const struct pindown_request request = {sizeof request, buffer, page, 0,
                                            PINDOWN_REQUEST_LOOKUP};
    struct pindown_ref *ref = NULL;
    const int error = pindown_get_ex(cache, &request, &ref);
    pindown_put(ref);
    return error;
}

static void miss_during_the_fork(void)
{
    get_and_put(buffer);
    CHECK_EQ(look_up(), -ENOENT);
}

static void nothing(void)
{
}

TEST(nothing_is_cached_during_a_fork_that_moves_pages)
{
    CHECK_EQ(pthread_atfork(miss_during_the_fork, NULL, NULL), 0);
    open_manual_cache(PINDOWN_BACKEND_FORK_MOVES);
    fork_and_run(nothing);
    get_and_put(buffer);
    CHECK_EQ(look_up(), 0);
}

static unsigned barriers;

static int count_barriers(long nr, long arg0, long arg1)
{
    (void)arg0, (void)arg1;
    barriers += nr == SYS_membarrier;
    return 0;
}

/*
 * A thread that the library has never seen may be putting the reference, with its store to the slot
 * still buffered.
 */
TEST(a_dead_entry_in_a_slot_gets_a_barrier_even_with_one_known_thread)
{
    struct pindown_ref *ref;
    if (syscall(SYS_membarrier, 0, 0, 0) <= 0)
        test_skip("membarrier is refused, so every reference fences");
    open_manual_cache(0);
    get_and_put(buffer);
    CHECK_OK(pindown_get(cache, buffer, page, 0, &ref));
    pd_testing.fault = count_barriers;
    CHECK_OK(pindown_invalidate(cache, buffer, page));
    CHECK_OP(barriers, >, 0);
}

static int refuse_close_range(long nr, long arg0, long arg1)
{
    (void)arg0, (void)arg1;
    return nr == SYS_close_range ? -EPERM : 0;
}

TEST(caching_stops_if_the_event_thread_loses_its_descriptor)
{
    buffer = lone_page();
    pd_testing.fault = refuse_close_range;
    device = pinned_open(PINDOWN_MONITOR_STRICT);
    CHECK(pinned_use(device, buffer, page));
    CHECK_EQ(close(pd_uffd_file()->fd), 0);
    CHECK_EQ(raw_syscall(SYS_madvise, (long)buffer, (long)page, MADV_DONTNEED, 0, 0, 0), 0);
    struct pindown_monitor_info info = {.size = sizeof info};
    do
        CHECK_OK(pindown_describe(device->cache, &info));
    while (info.monitor != PINDOWN_MONITOR_DISABLED && usleep(1000) == 0);
    CHECK(pinned_use(device, buffer, page) && pinned_use(device, buffer, page));
    CHECK_EQ(pinned_stats(device).hits, 0);
    pinned_close(device);
}

static void drop_capabilities(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};
    CHECK_EQ(syscall(SYS_capset, &header, none), 0);
}

TEST(a_buffer_above_the_lock_limit_evicts_nothing)
{
    const size_t limit = 8 << 20;
    drop_capabilities();
    if (setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){limit, limit}) != 0)
        test_skip("needs a lock limit of 8 MiB");
    buffer = lone_page();
    open_device();
    CHECK(pinned_use(device, buffer, page));
    struct pindown_ref *ref;
    char *const large = mmap(NULL, 2 * limit, READ_WRITE, ANONYMOUS, -1, 0);
    CHECK_EQ(pindown_get(device->cache, large, 2 * limit, 0, &ref), -ENOMEM);
    CHECK_EQ(pinned_stats(device).evictions, 0);
    CHECK_EQ(pinned_stats(device).regions, 1);
}
