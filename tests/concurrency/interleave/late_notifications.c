/* SPDX-License-Identifier: MIT */
/*
 * Tests what a watch is told if it is added to addresses that were unmapped and mapped again, while
 * the unmap's hook or event is not done yet.
 */
#include "os/syscall.h"
#include "os/test_points.h"
#include "support/far_pages.h"
#include "support/harness.h"

#include <pindown/monitor.h>

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <unistd.h>

/* The callbacks that one watch has had: all, those marked certain, and those from events. */
struct counts {
    atomic_uint calls, certain, events;
};

static struct pindown_watcher *watcher;
static struct counts old_watch, new_watch;
static char *buffer;

static void note_release(void *ctx, void *tag, const struct pindown_release *release)
{
    (void)ctx;
    struct counts *const counts = tag;
    counts->calls++;
    counts->certain += !!(release->flags & PINDOWN_RELEASE_CERTAIN);
    counts->events += !(release->flags & PINDOWN_RELEASE_HOOK);
}

static void map_and_watch(struct counts *counts)
{
    const size_t page = (size_t)getpagesize();
    CHECK(mmap(buffer, page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == buffer);
    struct pindown_watch *watch;
    CHECK_OK(pindown_watch_add(watcher, buffer, page, 0, counts, &watch));
}

static void map_again_after_the_call(enum pd_test_point point)
{
    if (point != PD_AT_HOOK_CALLED)
        return;
    pd_testing.at_point = NULL;
    map_and_watch(&new_watch);
}

static struct pindown_watcher *open_watcher(uint32_t monitor)
{
    const struct pindown_watcher_options options = {
        .size = sizeof options, .monitor = monitor, .released = note_release};
    struct pindown_watcher *opened;
    const int error = pindown_watcher_open(&options, &opened);
    if (error == -ENOSYS)
        test_skip("%s", pindown_last_error());
    CHECK_OK(error);
    return opened;
}

TEST(a_watch_on_new_pages_is_not_told_for_certain_of_the_unmap_before_them)
{
    watcher = open_watcher(PINDOWN_MONITOR_MEMHOOKS);
    const size_t page = (size_t)getpagesize();
    buffer = reserve_far_pages(3 * page) + page;
    CHECK_EQ(munmap(buffer, page), 0);
    map_and_watch(&old_watch);

    pd_testing.at_point = map_again_after_the_call;
    CHECK_EQ(munmap(buffer, page), 0);
    CHECK_OP(old_watch.certain, >, 0);
    CHECK_EQ(new_watch.calls, 1);
    CHECK_EQ(new_watch.certain, 0);

    CHECK_EQ(munmap(buffer, page), 0);
    CHECK_EQ(new_watch.certain, 1);
}

static enum pd_test_point delay_at;
static atomic_bool delaying, added;

/* The delay has a time limit, since a correct pindown_watch_add() waits for the event. */
static void delay_event(enum pd_test_point point)
{
    if (point != delay_at || atomic_exchange(&delaying, true))
        return;
    for (int ms = 0; ms < 50 && !added; ms++)
        usleep(1000);
}

static void *unmap_without_libc(void *unused)
{
    CHECK_EQ(pd_syscall_sure(SYS_munmap, buffer, getpagesize()), 0);
    return unused;
}

static const char *const event_states[] = {"queued", "read", NULL};

TEST_EACH(a_watch_under_hooks_alone_is_not_told_of_another_watchers_late_event, event_states)
{
    struct pindown_watcher *const by_hooks = open_watcher(PINDOWN_MONITOR_MEMHOOKS);
    watcher = open_watcher(PINDOWN_MONITOR_USERFAULTFD);
    const size_t page = (size_t)getpagesize();
    buffer = reserve_far_pages(3 * page) + page;
    CHECK_EQ(munmap(buffer, page), 0);
    map_and_watch(&old_watch);

    delay_at = variant ? PD_AT_EVENT_READ : PD_AT_EVENT_POLLED;
    pd_testing.at_point = delay_event;
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, NULL, unmap_without_libc, NULL), 0);
    while (!delaying)
        sched_yield();
    CHECK(mmap(buffer, page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == buffer);
    struct pindown_watch *watch;
    int error;
    while ((error = pindown_watch_add(by_hooks, buffer, page, 0, &new_watch, &watch)) == -EAGAIN)
        continue;
    CHECK_OK(error);
    added = true;
    CHECK_EQ(pthread_join(thread, NULL), 0);
    pindown_watcher_sync(watcher);
    CHECK_EQ(old_watch.events, 1);
    CHECK_EQ(new_watch.calls, 0);
}
