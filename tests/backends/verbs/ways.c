/* SPDX-License-Identifier: MIT */
/* Every way of replacing pages, judged by what reaches the peer. */
#include "device_verbs.h"
#include "scenarios.h"
#include "support/harness.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { THREAD_ROUNDS = 100, FEWEST_WAYS = 30 };

static struct outcome run_apart(const struct scenario *way, const struct setup *setup)
{
    struct outcome *const shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(shared != MAP_FAILED);
    const pid_t child = fork();
    if (child == 0) {
        *shared = scenario_run(way, setup);
        _exit(0);
    }
    int status;
    if (waitpid(child, &status, 0) != child || status != 0)
        FAIL("%s: the process died", way->name);
    const struct outcome outcome = *shared;
    munmap(shared, sizeof *shared);
    return outcome;
}

static bool is_right(const struct outcome *outcome, enum pindown_monitor monitor)
{
    if (monitor == PINDOWN_MONITOR_MANUAL)
        return outcome->verdict == VERDICT_STALE;
    const bool never_cached =
        outcome->verdict == VERDICT_NOT_CACHED &&
        strcmp(outcome->detail, pindown_uncached_name(PINDOWN_UNCACHED_SHARED)) == 0;
    return (outcome->verdict == VERDICT_CAUGHT || never_cached) && outcome->bystander_hit;
}

static struct setup set_up(device_open_fn *open, enum pindown_monitor monitor)
{
    return (struct setup){
        .open = open,
        .device_name = getenv("PINDOWN_TEST_DEVICE"),
        .monitor = monitor,
        .rounds = THREAD_ROUNDS,
        .plugin = CHECK_PLUGIN,
    };
}

static void run_ways(device_open_fn *open, enum pindown_monitor monitor)
{
    const struct setup setup = set_up(open, monitor);
    unsigned right = 0, wrong = 0;
    const struct scenario *way;
    for (size_t i = 0; (way = scenario_at(i)); i++) {
        /* "pindown check" runs the ways that need a preloaded allocator. */
        if (way->preload || way->beyond_auto)
            continue;
        const struct outcome outcome = run_apart(way, &setup);
        if (is_right(&outcome, monitor)) {
            right++;
            continue;
        }
        printf("    %s: %s %s\n", way->name, verdict_name(outcome.verdict), outcome.detail);
        fflush(stdout);
        /* The control shows a way that leaves the pages in place on this kernel. */
        const bool harmless =
            monitor == PINDOWN_MONITOR_MANUAL && outcome.verdict == VERDICT_CAUGHT;
        wrong += !harmless && outcome.verdict != VERDICT_UNAVAILABLE;
    }
    printf("    %u ways\n", right);
    CHECK_EQ(wrong, 0);
    CHECK_OP(right, >=, FEWEST_WAYS);
}

static const char *const transfers[] = {"rdma-write", "rdma-read", NULL};

TEST_EACH(every_way_delivers_the_right_bytes, transfers)
{
    run_ways(variant ? device_open_verbs_remote : device_open_verbs, PINDOWN_MONITOR_AUTO);
}

TEST(control_with_no_monitor_writes_the_wrong_bytes_in_every_way)
{
    run_ways(device_open_verbs, PINDOWN_MONITOR_MANUAL);
}

TEST(control_with_no_monitor_lets_the_peer_read_the_wrong_bytes)
{
    const struct setup setup = set_up(device_open_verbs_remote, PINDOWN_MONITOR_MANUAL);
    CHECK_EQ(scenario_run(scenario_named("munmap"), &setup).verdict, VERDICT_STALE);
}
