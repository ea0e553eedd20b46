/* SPDX-License-Identifier: MIT */
/*
 * Runs the torture on the test build, with random sleeps at the test points. It must pass as the
 * core is, and must find a violation under each mutation.
 */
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
static unsigned slow_points; /* bit n: test point n sleeps often; the others seldom do */

/*
 * This avoids libc's sleep, since TSan's version of that takes a lock whose holder can be waiting
 * for the event thread.
 */
static void sleep_at_random(enum pd_test_point point)
{
    uint64_t state = atomic_fetch_add_explicit(&draws, 1, memory_order_relaxed);
    const uint64_t draw = test_random(&state);
    if (point != PD_AT_INDEX_NODE && draw % (slow_points >> point & 1 ? 2 : 64) == 0)
        pd_sleep_us((long)(draw >> 32) % 200);
}

TEST_EACH_FOR(no_violation_with_delays, torture_plan_names, 120)
{
    draws = torture_seed() << 32;
    pd_testing.at_point = sleep_at_random;
    torture_must_pass(variant, 10000, pd_check_invariants);
}

/* The oracle would see this leak only at the end of the run. */
TEST(the_checker_catches_a_leak_while_the_run_goes_on)
{
    pd_testing.mutations = 1U << PD_MUTATION_NO_PUT_SCAN;
    const struct plan plan = {PINDOWN_MONITOR_AUTO, 0,     1000000,
                              torture_seed(),       true,  pd_check_invariants,
                              PINDOWN_SHARED_AUTO,  NO_GPU};
    const struct results found = torture(&plan);
    printf("    after %" PRIu64 " operations: %s\n", found.operations, found.violation);
    CHECK(strstr(found.violation, "an invariant does not hold"));
}

#define AT(point) (1U << PD_AT_##point)

/*
 * For each mutation: a monitor and raw calls under which no other safeguard makes up for the
 * missing one, and the test points at which a sleep opens the race.
 */
static const struct {
    enum pindown_monitor monitor;
    unsigned raw, slow_points;
} exposes[PD_MUTATIONS] = {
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
    [PD_MUTATION_NO_WITNESS] = {PINDOWN_MONITOR_AUTO, 0, 0},
    [PD_MUTATION_REFILL_UNNOTICED] = {PINDOWN_MONITOR_AUTO, 0, 0},
    [PD_MUTATION_NO_LAST_LOOK] = {PINDOWN_MONITOR_AUTO, 0, AT(HIT_VALIDATING)},
};

static void pass_on_crash(int number)
{
    (void)number;
    static const char message[] = "    a segmentation fault, before any stale reference\n";
    _exit(write(STDOUT_FILENO, message, sizeof message - 1) > 0 ? EXIT_SUCCESS : EXIT_FAILURE);
}

TEST_EACH_FOR(catches_mutation, mutation_names, 240)
{
    /* These mutations let a held entry be freed, so a crash can come before the oracle's check. */
    if (variant == PD_MUTATION_NO_HIT_RECHECK || variant == PD_MUTATION_NO_HOLDER_SCAN ||
        variant == PD_MUTATION_RETIRE_IN_USE || variant == PD_MUTATION_RETIRE_LAST)
        signal(SIGSEGV, pass_on_crash);
    draws = torture_seed() << 32;
    slow_points = exposes[variant].slow_points;
    pd_testing.at_point = sleep_at_random;
    pd_testing.mutations = 1U << variant;
    /* A leak shows only at the end of a run. */
    const bool leaks = variant == PD_MUTATION_NO_PUT_SCAN;
    const struct plan plan = {exposes[variant].monitor,
                              exposes[variant].raw,
                              leaks ? 40000 : 1000000,
                              torture_seed(),
                              leaks,
                              NULL,
                              PINDOWN_SHARED_AUTO,
                              NO_GPU};
    const struct results found = torture(&plan);
    CHECK(found.violation[0]);
    printf("    after %" PRIu64 " operations: %s\n", found.operations, found.violation);
}
