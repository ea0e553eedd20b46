/* SPDX-License-Identifier: MIT */
/*
 * Tests sandboxes: "auto" falls back to what still works and says why, and a monitor that is asked
 * for by name is refused.
 */
#include "fixture.h"

#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { HOOKS = PINDOWN_USES_HOOKS, EVENTS = PINDOWN_USES_EVENTS };
enum { SET_MDWE = 65, MDWE_REFUSE_EXEC_GAIN = 1 };

static struct fixture fixture;

static unsigned mechanisms_here(void)
{
    return (hooks_should_work() ? HOOKS : 0) | (events_should_work() ? EVENTS : 0);
}

/*
 * The monitor must use none of the mechanisms in "lost", and "auto" must use all those in "kept".
 * The refusal, or the description of the fallback, must name the cause.
 */
static void expect_mechanisms(int monitor, unsigned lost, unsigned kept, const char *cause)
{
    static const unsigned needs[] = {0, HOOKS | EVENTS, EVENTS, HOOKS};
    const int error = fixture_try_open(&fixture, monitor);
    if ((needs[monitor] & lost) || (error && (needs[monitor] & ~kept))) {
        CHECK_EQ(error, -ENOSYS);
        if (mechanisms_here() == kept && !(needs[monitor] & ~(kept | lost)) &&
            !strstr(pindown_last_error(), cause))
            FAIL("no word of \"%s\" in: %s", cause, pindown_last_error());
        return;
    }
    CHECK_OK(error);
    const struct pindown_monitor_info info = fixture_info(&fixture);
    if ((info.uses & lost) || (monitor == PINDOWN_MONITOR_AUTO && (kept & ~info.uses)))
        FAIL("uses %u: %s", info.uses, info.why);
    if (monitor == PINDOWN_MONITOR_AUTO && !strstr(info.why, cause))
        FAIL("no word of \"%s\" in: %s", cause, info.why);
    fixture_expect_working(&fixture);
    fixture_close(&fixture);
}

static void refuse_new_code(void)
{
    if (prctl(SET_MDWE, MDWE_REFUSE_EXEC_GAIN, 0, 0, 0) != 0)
        test_skip("this kernel has no PR_SET_MDWE");
}

TEST_EACH(unconfined, detecting_monitors)
{
    expect_mechanisms(variant, 0, mechanisms_here(), "");
}

TEST_EACH(an_ordinary_user, detecting_monitors)
{
    become_ordinary_user();
    expect_mechanisms(variant, 0, mechanisms_here(), "");
}

TEST_EACH(seccomp_denies_userfaultfd, detecting_monitors)
{
    deny_userfaultfd();
    expect_mechanisms(variant, EVENTS, mechanisms_here(), strerror(EPERM));
}

TEST_EACH(seccomp_denies_the_call_but_the_device_is_there, event_monitors)
{
    if (access("/dev/userfaultfd", R_OK | W_OK) != 0)
        test_skip("/dev/userfaultfd: %s", strerror(errno));
    const unsigned kept = mechanisms_here();
    deny_call(SYS_userfaultfd, EPERM);
    expect_mechanisms(variant, 0, kept, "");
}

TEST_EACH(seccomp_denies_membarrier, detecting_monitors)
{
    deny_call(SYS_membarrier, EPERM);
    expect_mechanisms(variant, 0, mechanisms_here(), "");
}

/* Eviction must be safe without membarrier(). The fixture fails if a held entry is unpinned. */
static void evict_under_threads(void)
{
    struct workers workers = {0};
    workers_add(&workers, 3, step_use_new_buffer, &fixture);
    workers_finish(&workers, 200);
    CHECK_OK(pindown_trim(fixture.cache));
    CHECK_EQ(fixture.live, 0);
    fixture_expect_working(&fixture);
    fixture_close(&fixture);
}

TEST_EACH(threads_without_membarrier, caching_monitors)
{
    deny_call(SYS_membarrier, ENOSYS);
    fixture.options.max_regions = 8;
    fixture_open(&fixture, variant);
    evict_under_threads();
}

/* Servers set up first and confine themselves afterwards. */
TEST_EACH(seccomp_comes_after_the_open, caching_monitors)
{
    fixture.options.max_regions = 8;
    fixture_open(&fixture, variant);
    fixture_expect_working(&fixture);
    deny_userfaultfd();
    deny_call(SYS_membarrier, EPERM);
    evict_under_threads();
}

TEST_EACH(seccomp_denies_every_ioctl_after_the_open, detecting_monitors)
{
    fixture_open(&fixture, variant);
    char *const cached = map_apart(pages(1)), *const fresh = map_apart(pages(1));
    fixture_use(&fixture, cached, 8);
    deny_call(SYS_ioctl, EPERM);
    void (*const replace)(void *, size_t) =
        fixture_info(&fixture).uses & EVENTS ? raw_replace : map_at;
    for (int round = 0; round < 3; round++) {
        fixture_use(&fixture, cached, 8);
        fixture_use(&fixture, fresh, 8);
        replace(cached, pages(1));
        replace(fresh, pages(1));
    }
    fixture_close(&fixture);
}

TEST_EACH(seccomp_denies_io_uring, detecting_monitors)
{
    deny_call(SYS_io_uring_setup, EPERM);
    struct device *device;
    CHECK_EQ(device_open_uring(NULL, NULL, &device), -ENODEV);
    fixture.pins_nothing = true;
    expect_mechanisms(variant, 0, mechanisms_here(), "");
}

TEST_EACH(new_code_is_refused, detecting_monitors)
{
    const bool had_hooks = hooks_should_work();
    refuse_new_code();
    expect_mechanisms(variant, HOOKS, mechanisms_here(), had_hooks ? strerror(EACCES) : "");
}

TEST_EACH(neither_hooks_nor_events_are_allowed, detecting_monitors)
{
    refuse_new_code();
    deny_userfaultfd();
    expect_mechanisms(variant, HOOKS | EVENTS, 0, "");
}

static void lose_proc(void)
{
    char empty[] = "/tmp/pindown-empty-XXXXXX";
    CHECK(mkdtemp(empty) && chdir(empty) == 0 && rmdir(empty) == 0);
    if (chroot(".") != 0 && (unshare(CLONE_NEWUSER) != 0 || chroot(".") != 0))
        test_skip("cannot change the root: %s", strerror(errno));
    CHECK(access("/proc/self", F_OK) != 0);
}

/* Without /proc nothing tells private memory from shared, so neither may be cached. */
static void expect_right_bytes_of_both_kinds(void)
{
    const int fd = memfd_create("shared", 0);
    CHECK_EQ(ftruncate(fd, (off_t)pages(1)), 0);
    char *const shared = mmap(NULL, pages(1), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    char *const private = map_apart(pages(1));
    for (int round = 0; round < 3; round++) {
        CHECK(!fixture_use(&fixture, shared, 8));
        CHECK(!fixture_use(&fixture, private, 8));
        CHECK(ftruncate(fd, 0) == 0 && ftruncate(fd, (off_t)pages(1)) == 0);
        map_at(private, pages(1));
    }
    fixture_close(&fixture);
}

TEST_EACH(there_is_no_proc, detecting_monitors)
{
    lose_proc();
    const int error = fixture_try_open(&fixture, variant);
    if (error == -ENOSYS && variant != PINDOWN_MONITOR_AUTO) {
        CHECK(strstr(pindown_last_error(), "/proc"));
        return;
    }
    CHECK_OK(error);
    if (fixture_info(&fixture).monitor == PINDOWN_MONITOR_DISABLED)
        CHECK(strstr(fixture_info(&fixture).why, "/proc"));
    expect_right_bytes_of_both_kinds();
}

TEST_EACH(proc_goes_after_the_open, detecting_monitors)
{
    fixture_open(&fixture, variant);
    lose_proc();
    expect_right_bytes_of_both_kinds();
}

static int own_userfaultfd(void)
{
    const int fd = open_userfaultfd();
    if (fd < 0)
        test_skip("no userfaultfd");
    return fd;
}

TEST_EACH(the_range_is_under_the_programs_own_userfaultfd, detecting_monitors)
{
    const int fd = own_userfaultfd(), second = own_userfaultfd();
    char *const page = map_apart(pages(1));
    CHECK_EQ(userfaultfd_register(fd, page, pages(1)), 0);
    fixture_open(&fixture, variant);
    for (int round = 0; round < 3; round++) {
        CHECK(!fixture_use(&fixture, page, 8));
        if (variant == PINDOWN_MONITOR_MEMHOOKS || !(fixture_info(&fixture).uses & EVENTS))
            CHECK_EQ(madvise(page, pages(1), MADV_DONTNEED), 0);
        else
            CHECK_EQ(raw_syscall(SYS_madvise, (long)page, (long)pages(1), MADV_DONTNEED, 0, 0, 0),
                     0);
    }
    if (fixture_info(&fixture).uses & EVENTS)
        CHECK_EQ(fixture_stats(&fixture).uncached[PINDOWN_UNCACHED_UNWATCHABLE], 3);
    fixture_expect_working(&fixture);
    /*
     * Older kernels let one userfaultfd unregister another's range, which these calls must not make
     * the hooks do.
     */
    CHECK_EQ(munmap(page + 1, 1), -1);
    CHECK_EQ(madvise(page, pages(1), MADV_DONTNEED), 0);
    CHECK(mremap(page, pages(1), pages(2), 0) == MAP_FAILED);
    fixture_close(&fixture);
    CHECK_EQ(userfaultfd_register(second, page, pages(1)), -EBUSY);
}

/* The kernel gives a mapping to one userfaultfd at a time. */
TEST_EACH(the_programs_userfaultfd_gets_the_range_after_the_close, detecting_monitors)
{
    const int fd = own_userfaultfd();
    fixture_open(&fixture, variant);
    char *const page = map_apart(pages(1));
    fixture_use(&fixture, page, 8);
    CHECK_EQ(userfaultfd_register(fd, page, pages(1)),
             fixture_info(&fixture).uses & EVENTS ? -EBUSY : 0);
    fixture_close(&fixture);
    CHECK_EQ(userfaultfd_register(fd, page, pages(1)), 0);
}
