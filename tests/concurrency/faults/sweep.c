/* SPDX-License-Identifier: MIT */
/*
 * Tests that any call may fail. It fails the workload's first call, then its second, and so on,
 * each time in a new process that has not used pindown yet.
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

enum { SECONDS_PER_RUN = 30, MAX_FAILURES_SHOWN = 8 };

/* What a process has left when all is closed. The library keeps some of it even with no fault. */
struct leftovers {
    unsigned calls;
    long descriptors, mapped_kib, heap_blocks;
    struct failed_call failed;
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

static struct leftovers *shared;

static void run_in_child(enum pindown_monitor monitor, struct fault fault)
{
    alarm(SECONDS_PER_RUN);
    shared->calls = workload(monitor, fault);
    workload(monitor, (struct fault){0});
    shared->descriptors = count_descriptors();
    /*
     * Code does not count, since patching that resumes after a fault needs a second page of jumps.
     */
    shared->mapped_kib = process_status("VmSize:") - process_status("VmLib:");
    shared->heap_blocks = inject_live_blocks();
}

static int run(enum pindown_monitor monitor, struct fault fault, struct leftovers *leftovers)
{
    *shared = (struct leftovers){0};
    fflush(stdout);
    const pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        run_in_child(monitor, fault);
        _exit(EXIT_SUCCESS);
    }
    int status;
    CHECK_EQ(waitpid(child, &status, 0), child);
    *leftovers = *shared;
    return status;
}

static const char *diagnose(int status, const struct leftovers *left,
                            const struct leftovers *baseline)
{
    if (WIFSIGNALED(status))
        return WTERMSIG(status) == SIGALRM ? "hung" : strsignal(WTERMSIG(status));
    if (status)
        return "failed";
    if (left->descriptors > baseline->descriptors)
        return "leaked a descriptor";
    if (left->mapped_kib > baseline->mapped_kib)
        return "leaked a mapping";
    return left->heap_blocks > baseline->heap_blocks ? "leaked heap memory" : NULL;
}

/* It tries the monitor in a child, so that this process has still not used pindown. */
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

static void sweep(enum pindown_monitor monitor, bool persistent, int error)
{
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(shared != MAP_FAILED);
    skip_unless_it_works(monitor);
    struct leftovers baseline, left;
    CHECK_EQ(run(monitor, (struct fault){0}, &baseline), 0);

    unsigned fired = 0, failures = 0;
    for (unsigned call = 1; call <= baseline.calls && failures < MAX_FAILURES_SHOWN; call++) {
        const int status =
            run(monitor, (struct fault){call, persistent, error, &shared->failed}, &left);
        const char *const wrong = diagnose(status, &left, &baseline);
        if (wrong)
            printf("    call %u (%s): %s\n", call, inject_describe(&left.failed), wrong);
        failures += wrong != NULL;
        fired += left.failed.happened;
    }
    printf("    %u calls failed in turn\n", fired);
    CHECK_EQ(failures, 0);
    CHECK_OP(fired, >, baseline.calls * 3 / 4);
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
