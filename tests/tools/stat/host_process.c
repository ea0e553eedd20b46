/* SPDX-License-Identifier: MIT */
/* Tests that to be readable costs a process nothing, and cannot harm it. */
#include "command.h"

#include <fcntl.h>
#include <linux/seccomp.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* In seccomp's strict mode, any call but a read or a write ends the process. */
TEST(hits_are_shown_though_they_make_no_system_call)
{
    int ends[2];
    CHECK_EQ(pipe(ends), 0);
    const pid_t child = child_start_and_await();
    if (child == 0) {
        open_cache(PINDOWN_MONITOR_MANUAL);
        char *const buffer = map_pages(1);
        use(buffer, page, 0);
        use(buffer, page, 0);
        if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) != 0)
            test_skip("no strict seccomp: %s", strerror(errno));
        for (int i = 0; i < 1000; i++)
            use(buffer, page, 0);
        child_say_ready();
        syscall(SYS_exit, read(ends[0], &(char){0}, 1) != 1);
    }
    CHECK_EQ(number_at(cache_of(child), "total/fast_hits"), 1000);
    CHECK_EQ(write(ends[1], "", 1), 1);
    child_wait(child);
}

enum { SWITCHED_OFF, NO_MEMFD, NO_SEALS, SMALL_FILES, FEW_DESCRIPTORS };
static const char *const obstacles[] = {"switched-off", "no-memfd",        "no-seals",
                                        "small-files",  "few-descriptors", NULL};

TEST_EACH(a_cache_that_cannot_be_shown_works_and_counts, obstacles)
{
    if (variant == SWITCHED_OFF)
        setenv("PINDOWN_STAT", "off", 1);
    else if (variant == NO_MEMFD)
        deny_call(SYS_memfd_create, EPERM);
    else if (variant == NO_SEALS)
        deny_call(SYS_fcntl, EPERM);
    else if (variant == SMALL_FILES)
        set_limit(RLIMIT_FSIZE, 64 << 20);
    else
        set_limit(RLIMIT_NOFILE, count_descriptors() + 12);
    open_cache(PINDOWN_MONITOR_AUTO);
    make_hits(9);
    CHECK_EQ(stats().fast_hits, 8);
    CHECK_EQ(board_descriptor(), -1);
    if (variant != NO_SEALS) /* the command would inherit that filter */
        check_refused(getpid(), "shows no pindown cache");
}

TEST(a_bad_setting_fails_the_open)
{
    setenv("PINDOWN_STAT", "maybe", 1);
    CHECK_FAILS(try_open(), -EINVAL, "PINDOWN_STAT");
    setenv("PINDOWN_STAT", "on", 1);
    open_cache(PINDOWN_MONITOR_AUTO);
    CHECK_EQ(number_at(cache_of(getpid()), "id"), 1);
}

TEST(a_process_that_locks_its_future_mappings_is_shown)
{
    set_limit(RLIMIT_MEMLOCK, 4 << 20);
    become_user(0);
    CHECK_EQ(mlockall(MCL_FUTURE), 0);
    open_cache(PINDOWN_MONITOR_MANUAL);
    make_hits(9);
    CHECK_EQ(number_at(cache_of(getpid()), "total/gets"), 10);
}

TEST(the_board_takes_little_memory_and_nobody_can_change_it)
{
    open_cache(PINDOWN_MONITOR_AUTO);
    make_hits(9);
    cache_of(getpid());
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", board_descriptor());
    const int fd = open(path, O_RDWR);
    struct stat status;
    CHECK(fd >= 0 && fstat(fd, &status) == 0);
    CHECK_EQ(status.st_nlink, 0); /* so a crash leaves nothing behind */
    CHECK_OP(status.st_blocks * 512, <=, 64 << 10);
    CHECK(ftruncate(fd, 0) != 0 && errno == EPERM);
    enum { SEAL_FUTURE_WRITE = 0x10 };
    if (fcntl(memfd_create("probe", MFD_ALLOW_SEALING), F_ADD_SEALS, SEAL_FUTURE_WRITE) == 0)
        CHECK(write(fd, "x", 1) < 0 && errno == EPERM);
    make_hits(9);
    CHECK_EQ(number_at(cache_of(getpid()), "total/gets"), 20);
}
