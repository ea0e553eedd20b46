/* SPDX-License-Identifier: MIT */
/* The same torture with sleeps at the protocol's steps, first whole and then with a defence out. */
#include "cache/invariants.h"
#include "os/lock.h"
#include "os/test_points.h"
#include "support/harness.h"
#include "support/test_point_names.h"
#include "torture.h"

#include <inttypes.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static _Atomic uint64_t draws;
static unsigned slow_steps; /* bit n: step n sleeps often; the others seldom do */

/* Not libc's sleep: TSan's version takes a lock whose holder can be waiting for the event thread.
 */
static void dawdle(enum pd_test_point step)
{
    uint64_t state = atomic_fetch_add_explicit(&draws, 1, memory_order_relaxed);
    const uint64_t lot = test_random(&state);
    if (step != PD_AT_INDEX_NODE && lot % (slow_steps >> step & 1 ? 2 : 64) == 0)
        pd_sleep_us((long)(lot >> 32) % 200);
}

TEST_EACH_FOR(no_violation_with_delays, torture_plan_names, 120)
{
    draws = torture_seed() << 32;
    pd_testing.at_point = dawdle;
    torture_must_pass(variant, 10000, pd_check_invariants);
}

/* The oracle would see this leak only at the end of the run. */
TEST(the_checker_catches_a_leak_while_the_run_goes_on)
{
    pd_testing.mutations = 1U << PD_MUTATION_NO_PUT_SCAN;
    const struct plan plan = {PINDOWN_MONITOR_AUTO, 0,    1000000,
                              torture_seed(),       true, pd_check_invariants};
    const struct findings found = torture(&plan);
    printf("    after %" PRIu64 " operations: %s\n", found.operations, found.violation);
    CHECK(strstr(found.violation, "an invariant does not hold"));
}

#define AT(step) (1U << PD_AT_##step)

/* Where each defence is the only one left, and the steps that open its race. */
static const struct {
    enum pindown_monitor monitor;
    unsigned raw, slow_steps;
} exposing[PD_MUTATIONS] = {
    [PD_MUTATION_NO_PROBE] = {PINDOWN_MONITOR_USERFAULTFD, RAW_ALL, AT(EVENT_POLLED)},
    [PD_MUTATION_PROBE_LAST] = {PINDOWN_MONITOR_USERFAULTFD, RAW_ALL,
                                AT(EVENT_POLLED) | AT(EVENT_READ) | AT(SYNC_BETWEEN)},
    [PD_MUTATION_NO_DRAIN_FLAG] = {PINDOWN_MONITOR_USERFAULTFD, RAW_ALL, AT(EVENT_READ)},
    [PD_MUTATION_NO_HIT_RECHECK] = {PINDOWN_MONITOR_AUTO, 0, AT(HIT_FOUND)},
    [PD_MUTATION_NO_HOLDER_SCAN] = {PINDOWN_MONITOR_AUTO, 0, AT(HIT_HELD)},
    [PD_MUTATION_RETIRE_IN_USE] = {PINDOWN_MONITOR_AUTO, 0, AT(HIT_HELD)},
    [PD_MUTATION_RETIRE_LAST] = {PINDOWN_MONITOR_AUTO, 0, AT(SCAN_BLOCK)},
    [PD_MUTATION_NO_PUT_SCAN] = {PINDOWN_MONITOR_AUTO, 0, 0},
    [PD_MUTATION_PUBLISH_LOST] = {PINDOWN_MONITOR_AUTO, 0, AT(MISS_PINNED)},
    [PD_MUTATION_IGNORE_IN_PROGRESS] = {PINDOWN_MONITOR_MEMHOOKS, RAW_MAP,
                                        AT(HOOK_BEFORE) | AT(HOOK_CALLED)},
    [PD_MUTATION_NO_HOOK_BEFORE] = {PINDOWN_MONITOR_MEMHOOKS, RAW_MAP, AT(HOOK_CALLED)},
    [PD_MUTATION_NO_HOOK_AFTER] = {PINDOWN_MONITOR_MEMHOOKS, 0, AT(HOOK_BEFORE) | AT(MISS_PINNED)},
    [PD_MUTATION_NO_RECOUNT] = {PINDOWN_MONITOR_MEMHOOKS, RAW_MAP,
                                AT(HOOK_BEFORE) | AT(MISS_PINNED)},
    [PD_MUTATION_NO_MAP_RESULT] = {PINDOWN_MONITOR_AUTO, RAW_UNMAP, AT(EVENT_POLLED)},
    [PD_MUTATION_NO_UFFD] = {PINDOWN_MONITOR_AUTO, RAW_UNMAP | RAW_DISCARD, 0},
};

static void end_as_caught(int number)
{
    (void)number;
    static const char words[] = "    a segmentation fault, before any stale reference\n";
    _exit(write(STDOUT_FILENO, words, sizeof words - 1) > 0 ? EXIT_SUCCESS : EXIT_FAILURE);
}

TEST_EACH_FOR(caught_without, mutation_names, 240)
{
    /* These also keep a held entry from being freed, so a crash can beat the oracle to it. */
    if (variant == PD_MUTATION_NO_HIT_RECHECK || variant == PD_MUTATION_NO_HOLDER_SCAN ||
        variant == PD_MUTATION_RETIRE_IN_USE || variant == PD_MUTATION_RETIRE_LAST)
        signal(SIGSEGV, end_as_caught);
    draws = torture_seed() << 32;
    slow_steps = exposing[variant].slow_steps;
    pd_testing.at_point = dawdle;
    pd_testing.mutations = 1U << variant;
    /* A leak shows only at the end of a run. */
    const bool leaks = variant == PD_MUTATION_NO_PUT_SCAN;
    const struct plan plan = {exposing[variant].monitor,
                              exposing[variant].raw,
                              leaks ? 40000 : 1000000,
                              torture_seed(),
                              leaks,
                              NULL};
    const struct findings found = torture(&plan);
    CHECK(found.violation[0]);
    printf("    after %" PRIu64 " operations: %s\n", found.operations, found.violation);
}
