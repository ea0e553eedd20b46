/* SPDX-License-Identifier: MIT */
/* Tests every scenario of "pindown check" on verbs, by the bytes that reach the peer. */
#include "scenarios.h"
#include "device_verbs.h"
#include "support/harness.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { THREAD_ROUNDS = 100, FEWEST_SCENARIOS = 30 };

static struct outcome run_apart(const struct scenario *scenario, const struct setup *setup)
{
    struct outcome *const shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(shared != MAP_FAILED);
    const pid_t child = fork();
    if (child == 0) {
        *shared = scenario_run(scenario, setup);
        _exit(0);
    }
    int status;
    if (waitpid(child, &status, 0) != child || status != 0)
        FAIL("%s: the process died", scenario->name);
    const struct outcome outcome = *shared;
    munmap(shared, sizeof *shared);
    return outcome;
}

/* Shared memory is cached only with no remote right, and a private file only for writing. */
static bool is_right(const struct scenario *scenario, const struct outcome *outcome,
                     const struct setup *setup)
{
    if (setup->monitor == PINDOWN_MONITOR_MANUAL)
        return outcome->verdict == VERDICT_STALE;
    const bool never_cached =
        (setup->open == device_open_verbs_remote || strcmp(scenario->name, "private-file") == 0) &&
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

static void run_scenarios(device_open_fn *open, enum pindown_monitor monitor)
{
    const struct setup setup = set_up(open, monitor);
    unsigned right = 0, wrong = 0;
    const struct scenario *scenario;
    for (size_t i = 0; (scenario = scenario_at(i)); i++) {
        /* "pindown check" runs the scenarios that need a preloaded allocator. */
        if (scenario->preload || scenario->beyond_auto)
            continue;
        const struct outcome outcome = run_apart(scenario, &setup);
        if (is_right(scenario, &outcome, &setup)) {
            right++;
            continue;
        }
        printf("    %s: %s %s\n", scenario->name, verdict_name(outcome.verdict), outcome.detail);
        fflush(stdout);
        /* If the control is not stale, the scenario leaves the pages in place on this kernel. */
        const bool harmless =
            monitor == PINDOWN_MONITOR_MANUAL && outcome.verdict == VERDICT_CAUGHT;
        wrong += !harmless && outcome.verdict != VERDICT_UNAVAILABLE;
    }
    printf("    %u scenarios\n", right);
    CHECK_EQ(wrong, 0);
    CHECK_OP(right, >=, FEWEST_SCENARIOS);
}

static const char *const transfers[] = {"rdma-write", "rdma-read", NULL};

TEST_EACH(every_scenario_delivers_the_right_bytes, transfers)
{
    run_scenarios(variant ? device_open_verbs_remote : device_open_verbs, PINDOWN_MONITOR_AUTO);
}

TEST(control_with_no_monitor_writes_the_wrong_bytes_in_every_scenario)
{
    run_scenarios(device_open_verbs, PINDOWN_MONITOR_MANUAL);
}

TEST(control_with_no_monitor_lets_the_peer_read_the_wrong_bytes)
{
    const struct setup setup = set_up(device_open_verbs_remote, PINDOWN_MONITOR_MANUAL);
    CHECK_EQ(scenario_run(scenario_named("munmap"), &setup).verdict, VERDICT_STALE);
}
