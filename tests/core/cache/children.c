/* SPDX-License-Identifier: MIT */
/* Tests what an inherited cache or watcher does in a forked child, under each fork flag. */
#include "recorder.h"

#include <pindown/monitor.h>

static char *idle, *busy;
static struct pindown_ref *held;
static unsigned releases;

static void count_release(void *ctx)
{
    (void)ctx;
    releases++;
}

static void in_child(void (*run)(void))
{
    const pid_t child = child_start();
    if (child == 0) {
        run();
        child_done();
    }
    child_wait(child);
}

static void fill_cache(enum pindown_monitor monitor, uint64_t flags)
{
    recorder.backend.flags = flags;
    recorder.backend.release = count_release;
    open_cache(monitor);
    use(idle = map_pages(1), page, 0);
    held = hold(busy = map_pages(1), page, 0);
}

static void expect_cached_and_monitored(char *buffer)
{
    use(buffer, page, 0);
    CHECK(cached(buffer, page, 0));
    replace_pages(buffer, page);
    CHECK(!cached(buffer, page, 0));
}

static void close_and_check_inherited_pins(void)
{
    pindown_put(held);
    CHECK_OK(pindown_close(cache));
    CHECK(releases == 1 && recorder.pins[0].live && recorder.pins[1].live);
}

static void be_refused(void)
{
    struct pindown_ref *ref;
    CHECK_FAILS(try_get(idle, page, 0, 0, &ref), -ECHILD, "fork");
    CHECK_EQ(try_get(idle, page, 0, PINDOWN_REQUEST_EXACT, &ref), -ECHILD);
    CHECK_EQ(stats().regions, 0);
    close_and_check_inherited_pins();
    open_cache(recorder.options.monitor);
    expect_cached_and_monitored(idle);
}

static void cache_again(void)
{
    CHECK(!cached(idle, page, 0) && !cached(busy, page, 0));
    CHECK_EQ(stats().regions + stats().bytes_pinned, 0);
    expect_cached_and_monitored(idle);
    /* An inherited reference must not end one of the child's own. */
    struct pindown_ref *const own = hold(busy, page, 0);
    pindown_put(held);
    CHECK_OK(pindown_trim(cache));
    CHECK(pin_of(own)->live);
    pindown_put(own);
    close_and_check_inherited_pins();
}

TEST_EACH(a_child_gets_echild_and_can_open_its_own_cache, detecting_monitors)
{
    fill_cache(variant, 0);
    in_child(be_refused);
    CHECK(cached(idle, page, 0));
    expect_cached_and_monitored(idle);
}

TEST_EACH(a_child_with_a_fork_safe_backend_starts_empty_and_caches_again, detecting_monitors)
{
    fill_cache(variant, PINDOWN_BACKEND_FORK_SAFE);
    in_child(cache_again);
    CHECK(cached(idle, page, 0));
    expect_cached_and_monitored(idle);
}

static void do_nothing(void)
{
}

TEST(a_fork_invalidates_everything_where_a_write_would_move_a_page)
{
    fill_cache(PINDOWN_MONITOR_AUTO, PINDOWN_BACKEND_FORK_MOVES);
    CHECK(cached(idle, page, 0));
    in_child(do_nothing);
    CHECK(!cached(idle, page, 0));
    CHECK_EQ(pindown_ref_stale(held), 1);
    expect_cached_and_monitored(idle);
}

TEST(heap_memory_is_not_kept_where_a_child_would_lack_it)
{
    fill_cache(PINDOWN_MONITOR_AUTO, PINDOWN_BACKEND_FORK_HOLES);
    pindown_put(held);
    CHECK_EQ(recorder.live, 0);
    CHECK_EQ(stats().uncached[PINDOWN_UNCACHED_FORK], 2);
}

static struct pindown_watcher *watcher;
static struct pindown_watch *inherited;

static void watch_again(void)
{
    CHECK_EQ(pindown_watch_stale(inherited), 1);
    struct pindown_watch *watch;
    CHECK_OK(pindown_watch_add(watcher, idle, page, 0, NULL, &watch));
    pindown_watch_remove(inherited);
    CHECK_EQ(pindown_watch_stale(watch), 0);
    replace_pages(idle, page);
    CHECK_EQ(pindown_watch_stale(watch), 1);
    pindown_watcher_close(watcher);
}

TEST_EACH(a_child_finds_inherited_watches_stale_and_can_add_new_ones, detecting_monitors)
{
    fill_cache(variant, 0);
    const struct pindown_watcher_options options = {.size = sizeof options, .monitor = variant};
    CHECK_OK(pindown_watcher_open(&options, &watcher));
    CHECK_OK(pindown_watch_add(watcher, idle, page, 0, NULL, &inherited));
    in_child(watch_again);
    CHECK_EQ(pindown_watch_stale(inherited), 0);
    replace_pages(idle, page);
    CHECK_EQ(pindown_watch_stale(inherited), 1);
}
