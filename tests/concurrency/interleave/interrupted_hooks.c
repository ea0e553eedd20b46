/* SPDX-License-Identifier: MIT */
/*
 * Tests hooks that are interrupted: by a signal handler that leaves with siglongjmp() or that
 * forks, or by a long stall.
 */
#include "os/test_points.h"
#include "scenarios/memory_calls.h"
#include "support/far_pages.h"
#include "support/harness.h"
#include "support/pinned.h"

#include <pthread.h>
#include <semaphore.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static const char *const hook_monitors[] = {"auto", "memhooks", NULL};

static sigjmp_buf out;
static _Thread_local volatile unsigned points_to_go; /* 0 on the event thread */

static void jump_out(int number)
{
    (void)number;
    siglongjmp(out, 1);
}

static void signal_when_due(enum pd_test_point point)
{
    (void)point;
    if (points_to_go && --points_to_go == 0)
        raise(SIGUSR1);
}

/* Maps over the buffer, with a signal at the given test point. False if the call has fewer. */
static bool jumps_at(unsigned point, char *buffer, size_t page)
{
    if (sigsetjmp(out, 1))
        return true;
    points_to_go = point;
    CHECK(mmap(buffer, page, READ_WRITE, ANONYMOUS | MAP_FIXED, -1, 0) == buffer);
    points_to_go = 0;
    return false;
}

TEST_EACH_FOR(a_jump_out_of_a_hook_leaves_nothing_to_wait_for, hook_monitors, 20)
{
    const size_t page = (size_t)getpagesize();
    signal(SIGUSR1, jump_out);
    pd_testing.at_point = signal_when_due;
    unsigned point = 0;
    for (bool jumped = true; jumped;) {
        /* Each round takes a new page: a release that never ends keeps its range uncached. */
        char *const buffer = reserve_far_pages(3 * page) + page;
        CHECK_EQ(mprotect(buffer, page, READ_WRITE), 0);
        struct device *const device =
            pinned_open(variant ? PINDOWN_MONITOR_MEMHOOKS : PINDOWN_MONITOR_AUTO);
        CHECK(pinned_use(device, buffer, page));
        jumped = jumps_at(++point, buffer, page);
        CHECK(pinned_use(device, buffer, page));
        CHECK_OK(pindown_invalidate(device->cache, buffer, page));
        pinned_close(device);
    }
    CHECK_OP(point, >, 6);
}

static int signal_at_ioctl(long nr, long fd, long request)
{
    (void)fd, (void)request;
    if (nr == SYS_ioctl)
        signal_when_due(PD_TEST_POINTS);
    return 0;
}

/* The hook of a discard unregisters the range from the userfaultfd, and then registers it again. */
static const char *const ioctls[] = {"before-the-pause", "before-the-resumption", NULL};

TEST_EACH_FOR(a_jump_out_of_a_discard_leaves_nothing_stale_and_lets_the_cache_close, ioctls, 20)
{
    const size_t page = (size_t)getpagesize();
    char *const array = reserve_far_pages(5 * page) + page, *const discarded = array + page;
    CHECK_EQ(mprotect(array, 3 * page, READ_WRITE), 0);
    signal(SIGUSR1, jump_out);
    pd_testing.fault = signal_at_ioctl;
    struct device *const device = pinned_open(PINDOWN_MONITOR_STRICT);
    CHECK(pinned_use(device, array, page));
    if (!sigsetjmp(out, 1)) {
        points_to_go = 1 + (unsigned)variant;
        madvise(discarded, page, MADV_DONTNEED);
        FAIL("the hook made no such ioctl");
    }
    for (int round = 0; round < 2; round++) {
        CHECK(pinned_use(device, discarded, page));
        CHECK_EQ(raw_syscall(SYS_madvise, (long)discarded, (long)page, MADV_DONTNEED, 0, 0, 0), 0);
    }
    CHECK(pinned_use(device, array, page));
    CHECK_EQ(pinned_stats(device).hits, 1);
    pinned_close(device);

    struct device *const next = pinned_open(PINDOWN_MONITOR_STRICT);
    CHECK(pinned_use(next, array, page) && pinned_use(next, array, page));
    CHECK_EQ(pinned_stats(next).hits, 1);
    pinned_close(next);
}

static volatile pid_t child = -1;

static int fork_at_ioctl(long nr, long fd, long request)
{
    (void)fd, (void)request;
    if (nr == SYS_ioctl && points_to_go && --points_to_go == 0)
        child = fork();
    return 0;
}

/* A signal handler may fork. The child goes on with the hook, but all of its nodes are wiped. */
TEST_FOR(a_child_that_is_forked_inside_a_hook_gets_out_of_it, 20)
{
    const size_t page = (size_t)getpagesize();
    char *const array = reserve_far_pages(5 * page) + page;
    CHECK_EQ(mprotect(array, 3 * page, READ_WRITE), 0);
    pd_testing.fault = fork_at_ioctl;
    struct device *const device = pinned_open(PINDOWN_MONITOR_STRICT);
    for (int call = 0; call < 2; call++) {
        CHECK(pinned_use(device, array, page));
        points_to_go = 1;
        CHECK_EQ(call ? munmap(array + page, page) : madvise(array + page, page, MADV_DONTNEED), 0);
        if (child == 0)
            _exit(0);
        int status = -1;
        CHECK(points_to_go == 0 && waitpid(child, &status, 0) == child);
        CHECK_EQ(status, 0);
    }
    pinned_close(device);
}

static sem_t stopped, go_on;
static unsigned notified;

/* Here points_to_go is not a count: 1 asks for a jump, and 2 for a stall until go_on is posted. */
static void jump_or_stall_before_queueing(enum pd_test_point point)
{
    if (point != PD_AT_NODE_DEAD || !points_to_go)
        return;
    const bool jumps = points_to_go == 1;
    points_to_go = 0;
    if (jumps)
        raise(SIGUSR1);
    sem_post(&stopped);
    sem_wait(&go_on);
}

static void *discard_and_stall(void *buffer)
{
    points_to_go = 2;
    CHECK_EQ(madvise(buffer, 1, MADV_DONTNEED), 0);
    return NULL;
}

static void count_notification(void *unused)
{
    (void)unused;
    notified++;
}

/* Each name says how the hook is interrupted, and what then needs the entry unpinned. */
static const char *const unqueued_cases[] = {"jump/trim",     "jump/invalidate", "jump/notify",
                                             "jump/shortage", "stall/trim",      "stall/invalidate",
                                             "stall/notify",  "stall/shortage",  NULL};

TEST_EACH_FOR(an_entry_that_a_hook_has_invalidated_and_not_queued_can_be_unpinned, unqueued_cases,
              20)
{
    const size_t page = (size_t)getpagesize();
    char *const array = reserve_far_pages(6 * page) + page;
    CHECK_EQ(mprotect(array, 4 * page, READ_WRITE), 0);
    signal(SIGUSR1, jump_out);
    CHECK(sem_init(&stopped, 0, 0) == 0 && sem_init(&go_on, 0, 0) == 0);
    pd_testing.at_point = jump_or_stall_before_queueing;
    struct device *const device = pinned_open_with(&(struct pindown_options){
        sizeof(struct pindown_options), .max_regions = 1, .monitor = PINDOWN_MONITOR_MEMHOOKS});
    CHECK(pinned_use(device, array, page));
    static pthread_t staller;
    if (variant >= 4) {
        CHECK_EQ(pthread_create(&staller, NULL, discard_and_stall, array), 0);
        sem_wait(&stopped);
    } else if (!sigsetjmp(out, 1)) {
        points_to_go = 1;
        madvise(array, page, MADV_DONTNEED);
        FAIL("the hook invalidated nothing");
    }

    if (variant % 4 == 0)
        CHECK_OK(pindown_trim(device->cache));
    else if (variant % 4 == 1)
        CHECK_OK(pindown_invalidate(device->cache, array, page));
    else if (variant % 4 == 2)
        CHECK_OK(pindown_invalidate_notify(device->cache, array, page, count_notification, NULL));
    else
        CHECK(pinned_use(device, array + 2 * page, page));
    CHECK_EQ(pinned_stats(device).unpins, 1);
    CHECK_EQ(pinned_stats(device).invalidations, 1);
    CHECK_EQ(notified, variant % 4 == 2);

    /* When the stalled hook queues the old entry at last, it must not harm the newer one. */
    CHECK(pinned_use(device, array + 2 * page, page));
    if (variant >= 4)
        CHECK(sem_post(&go_on) == 0 && pthread_join(staller, NULL) == 0);
    const uint64_t hits = pinned_stats(device).hits;
    CHECK(pinned_use(device, array + 2 * page, page));
    CHECK_EQ(pinned_stats(device).hits, hits + 1);
    CHECK_EQ(pinned_stats(device).invalidations, 1);
    CHECK_EQ(pinned_stats(device).unpins, 1);
    pinned_close(device);
}
