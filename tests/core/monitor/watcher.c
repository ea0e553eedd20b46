/* SPDX-License-Identifier: MIT */
/* Tests the public watcher, which is the monitor without a cache. */
#include "recorder.h"

#include "../../../tools/common/raw_syscall.h"

#include <pindown/monitor.h>

#include <stdlib.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <unistd.h>

/* Each watch's tag is one of these, and records what the callback was told. */
struct heard {
    _Atomic unsigned calls, causes, befores, afters, events;
    _Atomic int advice;
    _Atomic uintptr_t start, end;
};

static struct pindown_watcher *watcher;

static void note_release(void *ctx, void *tag, const struct pindown_release *release)
{
    struct heard *const heard = tag;
    CHECK(ctx == &watcher);
    heard->causes |= 1U << release->cause;
    if (release->flags & PINDOWN_RELEASE_HOOK) {
        ++*(release->flags & PINDOWN_RELEASE_BEFORE ? &heard->befores : &heard->afters);
        heard->advice = release->advice;
    } else {
        heard->events++;
    }
    heard->start = (uintptr_t)release->addr;
    heard->end = (uintptr_t)release->addr + release->len;
    heard->calls++;
}

static void open_watcher_with(enum pindown_monitor monitor,
                              void (*released)(void *, void *, const struct pindown_release *))
{
    const struct pindown_watcher_options options = {
        .size = sizeof options, .monitor = monitor, .released = released, .ctx = &watcher};
    const int error = pindown_watcher_open(&options, &watcher);
    if (error == -ENOSYS)
        test_skip("%s", pindown_last_error());
    CHECK_OK(error);
}

static void open_watcher(enum pindown_monitor monitor)
{
    open_watcher_with(monitor, note_release);
}

static struct pindown_watch *watch(const void *addr, size_t len, struct heard *heard)
{
    struct pindown_watch *added;
    CHECK_OK(pindown_watch_add(watcher, addr, len, 0, heard, &added));
    return added;
}

TEST_EACH(a_release_reaches_the_watches_that_it_overlaps_and_no_others, detecting_monitors)
{
    open_watcher(variant);
    char *const buffer = map_pages(4);
    static struct heard whole, part, beside;
    const struct pindown_watch *const watches[] = {watch(buffer, 4 * page, &whole),
                                                   watch(buffer + page + 5, 1, &part),
                                                   watch(buffer + 2 * page, page, &beside)};
    CHECK_EQ(pindown_watch_stale(watches[0]), 0);
    CHECK_EQ(munmap(buffer + page, page), 0);
    pindown_watcher_sync(watcher);
    CHECK(whole.calls && part.calls && !beside.calls);
    CHECK(part.start == (uintptr_t)buffer + page && part.end == (uintptr_t)buffer + 2 * page);
    CHECK_EQ(part.causes, 1U << PINDOWN_CAUSE_MUNMAP);
    for (size_t i = 0; i < 3; i++)
        CHECK_EQ(pindown_watch_stale(watches[i]), i < 2);

    const unsigned calls = whole.calls;
    CHECK_EQ(munmap(buffer + 3 * page, page), 0);
    pindown_watcher_sync(watcher);
    CHECK_OP(whole.calls, >, calls);
}

TEST(a_hook_tells_before_and_after_and_names_the_call)
{
    open_watcher(PINDOWN_MONITOR_MEMHOOKS);
    static struct heard advised, replaced, moved;
    char *buffer = map_pages(1);
    watch(buffer, page, &advised);
    CHECK_EQ(madvise(buffer, page, MADV_DONTNEED), 0);
    CHECK(advised.befores == 1 && advised.afters == 1 && advised.events == 0);
    CHECK(advised.causes == 1U << PINDOWN_CAUSE_MADVISE && advised.advice == MADV_DONTNEED);

    watch(buffer = map_pages(1), page, &replaced);
    replace_pages(buffer, page);
    CHECK(replaced.causes == 1U << PINDOWN_CAUSE_MMAP && replaced.advice == -1);

    watch(buffer = map_pages(1), page, &moved);
    CHECK(mremap(buffer, page, page, MREMAP_MAYMOVE | MREMAP_FIXED, map_pages(1)) != MAP_FAILED);
    CHECK_EQ(moved.causes, 1U << PINDOWN_CAUSE_MREMAP);
}

TEST(without_hooks_a_release_comes_as_an_event)
{
    open_watcher(PINDOWN_MONITOR_USERFAULTFD);
    static struct heard heard;
    char *const buffer = map_pages(1);
    watch(buffer, page, &heard);
    CHECK_EQ(madvise(buffer, page, MADV_DONTNEED), 0);
    pindown_watcher_sync(watcher);
    CHECK(heard.events == 1 && heard.calls == 1 && heard.causes == 1U << PINDOWN_CAUSE_MADVISE);

    struct pindown_monitor_info info = {.size = sizeof info};
    CHECK_OK(pindown_watcher_describe(watcher, &info));
    CHECK_EQ(info.monitor, PINDOWN_MONITOR_USERFAULTFD);
    CHECK_EQ(info.uses, PINDOWN_USES_EVENTS | PINDOWN_USES_PROBE);
}

TEST(a_trim_of_heap_that_has_grown_needs_no_event_and_the_rest_stays_watched)
{
    open_watcher(PINDOWN_MONITOR_STRICT);
    const intptr_t step = (intptr_t)(4 * page);
    char *const bottom = sbrk(3 * step);
    CHECK(bottom != MAP_FAILED);
    char *const low = bottom + page - (uintptr_t)bottom % page;
    static struct heard kept, trimmed;
    watch(low, page, &kept);
    watch(low + 2 * step, page, &trimmed);
    CHECK(sbrk(step) != MAP_FAILED && sbrk(-3 * step) != MAP_FAILED);
    CHECK_EQ(raw_syscall(SYS_madvise, (long)low, (long)page, MADV_DONTNEED, 0, 0, 0), 0);
    pindown_watcher_sync(watcher);
    CHECK(trimmed.befores == 1 && trimmed.afters == 1 && trimmed.events == 0);
    CHECK(kept.events == 1 && kept.calls == 1);
}

static void fail_to_map_over(char *buffer)
{
    CHECK(mmap(buffer, page, PROT_READ, MAP_PRIVATE | MAP_FIXED, -1, 0) == MAP_FAILED);
}

static void fail_to_move(char *buffer)
{
    CHECK_EQ(mprotect(buffer + page, page, PROT_READ), 0);
    CHECK(mremap(buffer, 2 * page, 2 * page, MREMAP_MAYMOVE | MREMAP_FIXED, buffer + page) ==
          MAP_FAILED);
}

static void fail_to_trim(char *buffer)
{
    struct rlimit usual;
    CHECK_EQ(getrlimit(RLIMIT_DATA, &usual), 0);
    const void *const top = sbrk(0);
    CHECK_EQ(setrlimit(RLIMIT_DATA, &(struct rlimit){page, usual.rlim_max}), 0);
    brk(buffer);
    CHECK_EQ(setrlimit(RLIMIT_DATA, &usual), 0);
    CHECK(sbrk(0) == top);
}

static const char *const failing_calls[] = {"mmap", "mremap", "brk", NULL};

/*
 * Each of these hooks unregisters the range from the userfaultfd before its call, and does not
 * register it again.
 */
TEST_EACH(after_a_call_that_failed_a_watch_is_stale_and_a_new_one_hears, failing_calls)
{
    static void (*const fail[])(char *) = {fail_to_map_over, fail_to_move, fail_to_trim};
    open_watcher(PINDOWN_MONITOR_STRICT);
    char *const memory = variant == 2 ? sbrk((intptr_t)(4 * page)) : map_pages(4);
    CHECK(memory != MAP_FAILED);
    char *const buffer = memory + page - (uintptr_t)memory % page;
    static struct heard old, heard;
    const struct pindown_watch *const first = watch(buffer, page, &old);
    fail[variant](buffer);
    CHECK(old.befores > 0 && pindown_watch_stale(first));
    watch(buffer, page, &heard);
    CHECK_EQ(raw_syscall(SYS_madvise, (long)buffer, (long)page, MADV_DONTNEED, 0, 0, 0), 0);
    pindown_watcher_sync(watcher);
    CHECK_EQ(heard.events, 1);
}

TEST_EACH(a_watch_is_not_told_of_earlier_releases_nor_after_its_end, detecting_monitors)
{
    open_watcher(variant);
    char *const buffer = map_pages(1);
    static struct heard old, new;
    for (unsigned round = 0; round < 200; round++) {
        struct pindown_watch *const first = watch(buffer, page, &old);
        replace_pages(buffer, page);
        pindown_watch_remove(first);
        const unsigned calls = old.calls;
        struct pindown_watch *const second = watch(buffer, page, &new);
        CHECK(pindown_watch_stale(second) == 0 && new.calls == 0);
        pindown_watch_remove(second);
        replace_pages(buffer, page);
        pindown_watcher_sync(watcher);
        CHECK(old.calls == calls && new.calls == 0);
    }
}

TEST_EACH(closing_a_watcher_silences_it_and_leaves_a_cache_working, detecting_monitors)
{
    open_cache(variant);
    open_watcher(variant);
    static struct heard heard;
    char *const buffer = map_pages(1);
    watch(buffer, page, &heard);
    use(buffer, page, 0);
    pindown_watcher_close(watcher);
    CHECK(cached(buffer, page, 0));
    replace_pages(buffer, page);
    CHECK(!cached(buffer, page, 0));
    CHECK_EQ(heard.calls, 0);
}

static _Atomic unsigned entered, left;

static void release_slowly(void *ctx, void *tag, const struct pindown_release *release)
{
    (void)ctx;
    (void)tag;
    (void)release;
    entered++;
    usleep(20000);
    left++;
}

static void *unmap_page(void *addr)
{
    CHECK_EQ(munmap(addr, page), 0);
    return NULL;
}

TEST_EACH(remove_waits_for_a_running_callback, detecting_monitors)
{
    open_watcher_with(variant, release_slowly);
    char *const buffer = map_pages(1);
    struct pindown_watch *const added = watch(buffer, page, NULL);
    const pthread_t thread = thread_start(unmap_page, buffer);
    while (!entered)
        usleep(100);
    pindown_watch_remove(added);
    const unsigned finished = left;
    thread_join(thread);
    CHECK_EQ(entered, finished);
}

TEST_EACH(shared_memory_is_watched_only_on_request, detecting_monitors)
{
    open_watcher_with(variant, NULL);
    char *const shared = map_pages_as(1, PROT_READ, MAP_SHARED);
    struct pindown_watch *added = NULL, *effort;
    CHECK_FAILS(pindown_watch_add(watcher, shared, page, 0, NULL, &added), -EOPNOTSUPP, "shared");
    CHECK(!added);
    CHECK_OK(pindown_watch_add(watcher, shared, page, PINDOWN_WATCH_SHARED, NULL, &added));
    CHECK_OK(pindown_watch_add(watcher, "constant", 1, PINDOWN_WATCH_BEST_EFFORT, NULL, &effort));
    CHECK_EQ(pindown_watch_stale(added), 0);
    CHECK_EQ(munmap(shared, page), 0);
    CHECK_EQ(pindown_watch_stale(added), 1);
    CHECK_EQ(pindown_watch_stale(effort), 0);
}

TEST_EACH(memory_that_gives_no_event_is_watched_only_without_a_callback, event_monitors)
{
    char *const segment = map_segment(page);
    struct pindown_watch *added;
    open_watcher(PINDOWN_MONITOR_USERFAULTFD);
    open_watcher(variant);
    CHECK_FAILS(pindown_watch_add(watcher, segment, page, PINDOWN_WATCH_SHARED, NULL, &added),
                -EOPNOTSUPP, "callback");
    open_watcher_with(variant, NULL);
    CHECK_OK(pindown_watch_add(watcher, segment, page, PINDOWN_WATCH_SHARED, NULL, &added));
    CHECK_EQ(pindown_watch_stale(added), 0);
    CHECK_EQ(shmdt(segment), 0);
    CHECK_EQ(pindown_watch_stale(added), 1);
}

TEST(a_watcher_refuses_bad_options)
{
    struct pindown_watcher_options options = {0};
    CHECK_FAILS(pindown_watcher_open(&options, &watcher), -EINVAL, "size");
    options = (struct pindown_watcher_options){.size = sizeof options, .flags = 1};
    CHECK_FAILS(pindown_watcher_open(&options, &watcher), -E2BIG, "flag");
    options.flags = 0;
    CHECK_FAILS(pindown_watcher_open(&options, NULL), -EINVAL, "NULL");
    options.monitor = PINDOWN_MONITOR_DISABLED + 1;
    CHECK_FAILS(pindown_watcher_open(&options, &watcher), -EINVAL, "monitor");
    options.monitor = PINDOWN_MONITOR_MANUAL;
    CHECK_FAILS(pindown_watcher_open(&options, &watcher), -ENOSYS, "manual");
    setenv("PINDOWN_MONITOR", "disabled", 1);
    CHECK_FAILS(pindown_watcher_open(NULL, &watcher), -ENOSYS, "disabled");
    setenv("PINDOWN_MONITOR", "best", 1);
    CHECK_FAILS(pindown_watcher_open(NULL, &watcher), -EINVAL, "PINDOWN_MONITOR");
    CHECK(!watcher);
    pindown_watcher_close(NULL);
    pindown_watch_remove(NULL);
}

TEST(a_bad_watch_is_refused)
{
    open_watcher_with(PINDOWN_MONITOR_AUTO, NULL);
    char *const buffer = map_pages(3);
    struct pindown_watch *added = NULL;
    CHECK_FAILS(pindown_watch_add(NULL, buffer, 1, 0, NULL, &added), -EINVAL, "NULL");
    CHECK_FAILS(pindown_watch_add(watcher, buffer, 1, 0, NULL, NULL), -EINVAL, "NULL");
    CHECK_FAILS(pindown_watch_add(watcher, NULL, 1, 0, NULL, &added), -EINVAL, "NULL");
    CHECK_FAILS(pindown_watch_add(watcher, buffer, 0, 0, NULL, &added), -EINVAL, "0");
    CHECK_FAILS(pindown_watch_add(watcher, buffer, SIZE_MAX, 0, NULL, &added), -EINVAL, "wrap");
    CHECK_FAILS(pindown_watch_add(watcher, buffer, 1, 4, NULL, &added), -EINVAL, "flag");
    CHECK_EQ(munmap(buffer + page, page), 0);
    CHECK_FAILS(pindown_watch_add(watcher, buffer, 3 * page, 0, NULL, &added), -EFAULT, "mapped");
    CHECK(!added);
    CHECK_FAILS(pindown_watcher_describe(watcher, NULL), -EINVAL, "NULL");
    CHECK_FAILS(pindown_watcher_describe(watcher, &(struct pindown_monitor_info){0}), -EINVAL,
                "size");
}

TEST(watchers_share_the_limit_on_caches)
{
    open_watcher(PINDOWN_MONITOR_AUTO);
    for (unsigned count = 1; count < 5000 && pindown_watcher_open(NULL, &watcher) == 0; count++)
        continue;
    CHECK_FAILS(pindown_watcher_open(NULL, &watcher), -EMFILE, "watchers");
    CHECK_EQ(try_open(), -EMFILE);
    pindown_watcher_close(watcher);
    CHECK_OK(try_open());
}

static _Atomic bool may_go_on;

static void wait_before_the_call(void *ctx, void *tag, const struct pindown_release *release)
{
    (void)ctx;
    if (!tag || !(release->flags & PINDOWN_RELEASE_BEFORE))
        return;
    entered++;
    while (!may_go_on)
        usleep(100);
}

TEST(a_range_that_another_thread_is_releasing_cannot_be_watched)
{
    open_watcher_with(PINDOWN_MONITOR_MEMHOOKS, wait_before_the_call);
    static struct heard heard;
    char *const buffer = map_pages(1);
    watch(buffer, page, &heard);
    const pthread_t thread = thread_start(unmap_page, buffer);
    while (!entered)
        usleep(100);
    struct pindown_watch *added;
    CHECK_FAILS(pindown_watch_add(watcher, buffer, page, 0, NULL, &added), -EAGAIN, "");
    may_go_on = true;
    thread_join(thread);
}
