/* SPDX-License-Identifier: MIT */
/*
 * Tests that a cache that stops caching, or leaves its fast path, warns once and names the remedy.
 */
#include "recorder.h"

#include <stdio.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

static unsigned warnings;
static char last[1024];

static void keep_warning(void *ctx, enum pindown_log_level level, const char *message)
{
    (void)ctx;
    CHECK_EQ(level, PINDOWN_LOG_WARN);
    snprintf(last, sizeof last, "%s", message);
    warnings++;
}

static struct pindown_monitor_info describe(void)
{
    struct pindown_monitor_info info = {.size = sizeof info};
    CHECK_OK(pindown_describe(cache, &info));
    return info;
}

static void open_logging(void)
{
    recorder.options.log = keep_warning;
    open_cache(PINDOWN_MONITOR_AUTO);
    if (describe().uses != (PINDOWN_USES_HOOKS | PINDOWN_USES_EVENTS))
        test_skip("%s", describe().why);
}

static void expect_warnings(unsigned count, const char *cause, const char *remedy)
{
    const struct pindown_monitor_info info = describe();
    if (warnings != count || !strstr(last, cause) || !strstr(last, remedy))
        FAIL("%u warnings, and the last is: %s", warnings, last);
    if (!strstr(info.why, cause) || !strstr(info.why, remedy))
        FAIL("the description is: %s", info.why);
}

static void use_thrice(char *addr, size_t len)
{
    for (int i = 0; i < 3; i++)
        use(addr, len, 0);
}

TEST(a_cache_that_works_as_it_should_warns_of_nothing)
{
    open_logging();
    char *const array = map_pages(2);
    use_thrice(array, page);
    replace_pages(array, page);
    use_thrice(array, 2 * page);
    pindown_put(hold_with(array, 8, 0, PINDOWN_REQUEST_EXACT));
    CHECK_OK(pindown_close(cache));
    open_cache(PINDOWN_MONITOR_DISABLED);
    use_thrice(array, page);
    CHECK_EQ(warnings, 0);
}

TEST(each_kind_of_uncached_memory_gets_one_warning)
{
    open_logging();
    for (int i = 0; i < 2; i++)
        use(map_pages_as(1, PROT_READ, MAP_SHARED | MAP_ANONYMOUS), page, PINDOWN_REMOTE_READ);
    expect_warnings(1, "shared and file memory", "PINDOWN_REQUEST_SHARED");
    expect_warnings(1, "PINDOWN_SHARED=check", "arena");
    use_thrice(map_pages_as(1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS), page);
    expect_warnings(2, "inaccessible", "identify");
}

TEST(hits_that_need_a_system_call_get_one_warning)
{
    open_logging();
    use_thrice(map_segment(page), page);
    CHECK_EQ(stats().slow_hits, 2);
    expect_warnings(1, "SysV", "memfd");
}

TEST(memory_under_another_userfaultfd_gets_one_warning)
{
    open_logging();
    char *const array = map_pages(1);
    CHECK_EQ(userfaultfd_register(open_userfaultfd(), array, page), 0);
    use_thrice(array, page);
    expect_warnings(1, "another userfaultfd", "PINDOWN_MONITOR=memhooks");
}

TEST(the_lock_limit_gets_one_warning)
{
    set_limit(RLIMIT_MEMLOCK, pages(8));
    become_ordinary_user();
    open_logging();
    use_thrice(map_pages(6), 6 * page);
    expect_warnings(1, "RLIMIT_MEMLOCK", "ulimit -l");
}

TEST(a_device_that_leaves_holes_in_a_child_gets_one_warning)
{
    recorder.backend.flags = PINDOWN_BACKEND_FORK_HOLES;
    open_logging();
    use_thrice(map_pages(1), page);
    expect_warnings(1, "only pool memory", "pindown_pool_alloc");
}

TEST(a_refused_membarrier_gets_one_warning)
{
    deny_call(SYS_membarrier, EPERM);
    open_logging();
    use_thrice(map_pages(1), page);
    expect_warnings(1, "membarrier", "allow");
}

TEST(a_refused_userfaultfd_gets_one_warning)
{
    deny_userfaultfd();
    recorder.options.log = keep_warning;
    open_cache(PINDOWN_MONITOR_AUTO);
    use_thrice(map_pages(1), page);
    CHECK_OP(stats().fast_hits, >, 0);
    expect_warnings(1, "userfaultfd is refused", "allow userfaultfd");
}

TEST(code_that_is_left_writable_gets_one_warning)
{
    open_logging();
    char *const code = (char *)((uintptr_t)getppid / page * page), *const array = map_pages(1);
    CHECK_EQ(mprotect(code, page, PROT_READ | PROT_WRITE | PROT_EXEC), 0);
    use_thrice(array, page);
    CHECK_EQ(stats().slow_hits, 2);
    expect_warnings(1, "writable", "memory hooks off");
    CHECK_EQ(mprotect(code, page, PROT_READ | PROT_EXEC), 0);
    use_thrice(array, page);
    CHECK_EQ(stats().fast_hits, 2);
    CHECK_EQ(warnings, 1);
}
