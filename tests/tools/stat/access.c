/* SPDX-License-Identifier: MIT */
/* Tests who may read a process's caches. */
#include "command.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <unistd.h>

static pid_t start_as_user(unsigned user)
{
    const pid_t child = child_start_and_await();
    if (child)
        return child;
    become_user(user);
    open_cache(PINDOWN_MONITOR_AUTO);
    make_hits(9);
    child_is_ready();
}

static int error_of_opening(pid_t pid, const char *name)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", (int)pid, name);
    return open(path, O_RDONLY) < 0 ? errno : 0;
}

TEST(its_user_can_read_a_process_that_yama_keeps_from_being_traced)
{
    static const char scope[] = "/proc/sys/kernel/yama/ptrace_scope";
    if (access(scope, R_OK) != 0 || read_number(scope, "") == 0)
        test_skip("Yama is absent or off here; the test stat-under-yama has it");
    const pid_t subject = start_as_user(0), sibling = child_start();
    if (sibling == 0) {
        become_user(0);
        CHECK_EQ(error_of_opening(subject, "mem"), EACCES);
        CHECK_EQ(number_at(cache_of(subject), "total/gets"), 10);
        child_done();
    }
    child_wait(sibling);
}

static const char *const users[] = {"its-own", "another", NULL};

TEST_EACH(only_root_and_its_own_user_see_a_process, users)
{
    if (geteuid() != 0)
        test_skip("only root can act as two users");
    const pid_t subject = start_as_user(0);
    if (error_of_opening(subject, "maps") == 0) /* in a container, root may lack CAP_SYS_PTRACE */
        CHECK_EQ(number_at(cache_of(subject), "total/gets"), 10);
    const pid_t reader = child_start();
    if (reader) {
        child_wait(reader);
        return;
    }
    become_user((unsigned)variant);
    if (variant == 0)
        CHECK_EQ(number_at(cache_of(subject), "total/gets"), 10);
    else
        check_refused(subject, "it is another user's");
    /* It is the kernel that refuses, and not just the command. */
    CHECK_EQ(error_of_opening(subject, "fd/500"), variant ? EACCES : 0);
    child_done();
}

TEST(a_process_that_is_not_dumpable_is_hidden_from_its_user_too)
{
    become_user(0);
    open_cache(PINDOWN_MONITOR_AUTO);
    make_hits(9);
    CHECK_EQ(prctl(PR_SET_DUMPABLE, 0), 0);
    check_refused(getpid(), "not dumpable");
}
