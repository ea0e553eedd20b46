/* SPDX-License-Identifier: MIT */
/* An unmap whose addresses are mapped and watched again before its hook or its event is done. */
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

struct heard {
    atomic_uint calls, certain, events;
};

static struct pindown_watcher *watcher;
static struct heard of_old, of_new;
static char *buffer;

static void note_release(void *ctx, void *tag, const struct pindown_release *release)
{
    (void)ctx;
    struct heard *const heard = tag;
    heard->calls++;
    heard->certain += !!(release->flags & PINDOWN_RELEASE_CERTAIN);
    heard->events += !(release->flags & PINDOWN_RELEASE_HOOK);
}

static void map_and_watch(struct heard *heard)
{
    const size_t page = (size_t)getpagesize();
    CHECK(mmap(buffer, page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == buffer);
    struct pindown_watch *watch;
    CHECK_OK(pindown_watch_add(watcher, buffer, page, 0, heard, &watch));
}

static void overtake(enum pd_test_point step)
{
    if (step != PD_AT_HOOK_CALLED)
        return;
    pd_testing.at_point = NULL;
    map_and_watch(&of_new);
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
    map_and_watch(&of_old);

    pd_testing.at_point = overtake;
    CHECK_EQ(munmap(buffer, page), 0);
    CHECK_OP(of_old.certain, >, 0);
    CHECK_EQ(of_new.calls, 1);
    CHECK_EQ(of_new.certain, 0);

    CHECK_EQ(munmap(buffer, page), 0);
    CHECK_EQ(of_new.certain, 1);
}

static enum pd_test_point held_at;
static atomic_bool holding, added;

/* An add that rightly waits for the event cannot end the hold, so time does. */
static void hold_event(enum pd_test_point step)
{
    if (step != held_at || atomic_exchange(&holding, true))
        return;
    for (int ms = 0; ms < 50 && !added; ms++)
        usleep(1000);
}

static void *unmap_without_libc(void *unused)
{
    CHECK_EQ(pd_syscall_sure(SYS_munmap, buffer, getpagesize()), 0);
    return unused;
}

static const char *const event_stages[] = {"queued", "read", NULL};

TEST_EACH(a_watch_under_hooks_alone_is_not_told_of_anothers_late_event, event_stages)
{
    struct pindown_watcher *const by_hooks = open_watcher(PINDOWN_MONITOR_MEMHOOKS);
    watcher = open_watcher(PINDOWN_MONITOR_USERFAULTFD);
    const size_t page = (size_t)getpagesize();
    buffer = reserve_far_pages(3 * page) + page;
    CHECK_EQ(munmap(buffer, page), 0);
    map_and_watch(&of_old);

    held_at = variant ? PD_AT_EVENT_READ : PD_AT_EVENT_POLLED;
    pd_testing.at_point = hold_event;
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, NULL, unmap_without_libc, NULL), 0);
    while (!holding)
        sched_yield();
    CHECK(mmap(buffer, page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == buffer);
    struct pindown_watch *watch;
    int error;
    while ((error = pindown_watch_add(by_hooks, buffer, page, 0, &of_new, &watch)) == -EAGAIN)
        continue;
    CHECK_OK(error);
    added = true;
    CHECK_EQ(pthread_join(thread, NULL), 0);
    pindown_watcher_sync(watcher);
    CHECK_EQ(of_old.events, 1);
    CHECK_EQ(of_new.calls, 0);
}
