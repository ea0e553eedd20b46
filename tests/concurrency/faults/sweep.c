/* SPDX-License-Identifier: MIT */
/* Fails the first call, then the second, and so on, each time in a process that is new to pindown.
 */
#include "support/harness.h"
#include "support/pinned.h"
#include "workload.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SECONDS_PER_RUN = 30, MOST_FAILURES_SHOWN = 8 };

/* What a process has left when all is closed. Some of it is kept for good, fault or no fault. */
struct remains {
    unsigned calls;
    long descriptors, mapped_kib, heap_blocks;
    struct victim victim;
};

static long count_descriptors(void)
{
    DIR *const folder = opendir("/proc/self/fd");
    CHECK(folder != NULL);
    long count = 0;
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

static struct remains *shared;

static void run_in_child(enum pindown_monitor monitor, struct fault fault)
{
    alarm(SECONDS_PER_RUN);
    shared->calls = workload(monitor, fault);
    workload(monitor, (struct fault){0});
    shared->descriptors = count_descriptors();
    /* Not code: patching that is resumed after a fault needs a second page for its jumps. */
    shared->mapped_kib = process_status("VmSize:") - process_status("VmLib:");
    shared->heap_blocks = inject_live_blocks();
}

static int run(enum pindown_monitor monitor, struct fault fault, struct remains *remains)
{
    *shared = (struct remains){0};
    fflush(stdout);
    const pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        run_in_child(monitor, fault);
        _exit(EXIT_SUCCESS);
    }
    int status;
    CHECK_EQ(waitpid(child, &status, 0), child);
    *remains = *shared;
    return status;
}

static const char *complaint(int status, const struct remains *left, const struct remains *usual)
{
    if (WIFSIGNALED(status))
        return WTERMSIG(status) == SIGALRM ? "hung" : strsignal(WTERMSIG(status));
    if (status)
        return "failed";
    if (left->descriptors > usual->descriptors)
        return "leaked a descriptor";
    if (left->mapped_kib > usual->mapped_kib)
        return "leaked a mapping";
    return left->heap_blocks > usual->heap_blocks ? "leaked heap memory" : NULL;
}

/* In a child, so that this process stays new. */
static void skip_unless_it_works(enum pindown_monitor monitor)
{
    const pid_t child = fork();
    if (child == 0) {
        pinned_close(pinned_open(monitor));
        _exit(EXIT_SUCCESS);
    }
    int status;
    CHECK_EQ(waitpid(child, &status, 0), child);
    CHECK(WIFEXITED(status));
    if (status)
        _exit(WEXITSTATUS(status));
}

static void sweep(enum pindown_monitor monitor, bool lasting, int error)
{
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(shared != MAP_FAILED);
    skip_unless_it_works(monitor);
    struct remains usual, left;
    CHECK_EQ(run(monitor, (struct fault){0}, &usual), 0);

    unsigned fired = 0, failures = 0;
    for (unsigned call = 1; call <= usual.calls && failures < MOST_FAILURES_SHOWN; call++) {
        const int status =
            run(monitor, (struct fault){call, lasting, error, &shared->victim}, &left);
        const char *const wrong = complaint(status, &left, &usual);
        if (wrong)
            printf("    call %u (%s): %s\n", call, inject_describe(&left.victim), wrong);
        failures += wrong != NULL;
        fired += left.victim.chosen;
    }
    printf("    %u calls failed in turn\n", fired);
    CHECK_EQ(failures, 0);
    CHECK_OP(fired, >, usual.calls * 3 / 4);
}

TEST_FOR(quick_out_of_memory_once, 600)
{
    sweep(PINDOWN_MONITOR_AUTO, false, ENOMEM);
}

TEST_FOR(deep_out_of_memory_from_then_on, 600)
{
    sweep(PINDOWN_MONITOR_AUTO, true, ENOMEM);
}

TEST_FOR(deep_refused_from_then_on, 600)
{
    sweep(PINDOWN_MONITOR_AUTO, true, EPERM);
}

/* A monitor that is asked for by name cannot fall back, and so fails in other places. */
TEST_FOR(deep_refused_once_under_strict, 600)
{
    sweep(PINDOWN_MONITOR_STRICT, false, EPERM);
}

TEST_FOR(deep_interrupted_once_under_memhooks, 600)
{
    sweep(PINDOWN_MONITOR_MEMHOOKS, false, EINTR);
}
