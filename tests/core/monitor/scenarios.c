/* SPDX-License-Identifier: MIT */
/*
 * Tests every scenario of "pindown check" under every monitor, and asserts each blind spot exactly.
 * The cases are called scenarios/SCENARIO/MONITOR. STALE_ROUNDS sets the rounds of the threaded
 * scenarios.
 */
#include "scenarios.h"
#include "support/host.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MONITORS = PINDOWN_MONITOR_DISABLED + 1, MAX_CASES = 64 * MONITORS };

/*
 * The verdicts have one letter for each monitor, in the order of the enum: auto, strict,
 * userfaultfd, memhooks, manual (the control), disabled. A letter is Caught, Not cached, Stale, or
 * ? where it depends on a race.
 */
static const struct {
    const char *scenario, *verdicts;
} exceptions[] = {
    {"madv-free", "CCCCCN"}, /* the kernel reclaims no pinned page */
    {"guard-install", "CCSCSN"}, {"uring-madvise", "CCCSSN"}, {"asm-munmap", "CCCSSN"},
    {"asm-madvise", "CCCSSN"},   {"asm-guard", "SSSSSN"},     {"asm-shm-remap", "SSSSSN"},
    {"shmdt", "CCNCSN"},         {"shm-remap", "CCSCSN"},     {"threads-no-libc", "?CCSSN"},
};

/* These are on memory that is checked. With no hooks that needs PROCMAP_QUERY. */
static const char *const checked[] = {"madv-remove",      "ftruncate",    "punch-hole",
                                      "remap-file-pages", "private-file", "other-ftruncate",
                                      "other-punch-hole", "other-remove"};

/* These need a recent kernel or C library, or a package. Every other scenario must run. */
static const char *const optional[] = {"guard-install", "asm-guard", "process-madvise",
                                       "shmdt",         "shm-remap", "asm-shm-remap",
                                       "jemalloc",      "tcmalloc",  "mimalloc"};

static const char *case_names[MAX_CASES + 1];

__attribute__((constructor)) static void name_cases(void)
{
    static char names[MAX_CASES][48];
    for (size_t i = 0; scenario_at(i / MONITORS); i++) {
        CHECK_OP(i, <, MAX_CASES);
        snprintf(names[i], sizeof names[i], "%s/%s", scenario_at(i / MONITORS)->name,
                 pindown_monitor_name(i % MONITORS));
        case_names[i] = names[i];
    }
}

static char expected_letter(const struct scenario *scenario, enum pindown_monitor monitor)
{
    for (size_t i = 0; i < COUNT_OF(checked); i++)
        if (strcmp(checked[i], scenario->name) == 0)
            return (has_maps_query() ? "CCCCSN" : "CCNCSN")[monitor];
    for (size_t i = 0; i < sizeof exceptions / sizeof *exceptions; i++)
        if (strcmp(exceptions[i].scenario, scenario->name) == 0)
            return exceptions[i].verdicts[monitor];
    return "CCCCSN"[monitor];
}

static bool is_optional(const struct scenario *scenario)
{
    for (size_t i = 0; i < sizeof optional / sizeof *optional; i++)
        if (strcmp(optional[i], scenario->name) == 0)
            return true;
    return false;
}

static void restart_with_preload(const struct scenario *scenario, const char *name)
{
    const char *const preloaded = getenv("LD_PRELOAD");
    if (preloaded && strcmp(preloaded, scenario->preload) == 0)
        return;
    scenario_set_environment(scenario);
    execl("/proc/self/exe", "test-stale", name, NULL);
    FAIL("cannot run /proc/self/exe: %s", strerror(errno));
}

/* Where auto has fallen back, it must do as well as the monitor that it chose. */
static enum pindown_monitor monitor_in_force(enum pindown_monitor monitor)
{
    const struct pindown_options options = {.size = sizeof options, .monitor = monitor};
    struct device *device;
    const int error = device_open_uring(NULL, &options, &device);
    if (error == -ENODEV || error == -ENOSYS)
        test_skip("%s", pindown_last_error());
    CHECK_OK(error);
    struct pindown_monitor_info info = {.size = sizeof info};
    CHECK_OK(pindown_describe(device->cache, &info));
    CHECK_OK(device->close(device));
    const char *const stated = monitor == PINDOWN_MONITOR_AUTO ? getenv("TEST_MONITOR") : NULL;
    if (stated && strcmp(pindown_monitor_name(info.monitor), stated) != 0)
        FAIL("not %s, but %s", stated, info.why);
    return info.monitor;
}

TEST_EACH_FOR(scenarios, case_names, 300)
{
    const struct scenario *const scenario = scenario_at((size_t)variant / MONITORS);
    if (scenario->preload)
        restart_with_preload(scenario, case_names[variant]);
    unsetenv("PINDOWN_MONITOR");
    unsetenv("PINDOWN_SHARED");
    const char *const rounds = getenv("STALE_ROUNDS");
    const struct setup setup = {
        .open = device_open_uring,
        .monitor = variant % MONITORS,
        .rounds = rounds ? strtoull(rounds, NULL, 10) : 2000,
        .plugin = PLUGIN,
    };
    const struct outcome outcome = scenario_run(scenario, &setup);
    const enum pindown_monitor monitor = monitor_in_force(setup.monitor);
    if (outcome.verdict == VERDICT_UNAVAILABLE && is_optional(scenario))
        test_skip("%s", outcome.detail);

    const char expected = expected_letter(scenario, monitor), found = "CNSUE"[outcome.verdict];
    if (expected == '?' ? found != 'C' && found != 'S' : found != expected)
        FAIL("%s, not %c: %" PRIu64 " stale in %" PRIu64 " rounds; %s",
             verdict_name(outcome.verdict), expected, outcome.stale_rounds, outcome.rounds,
             outcome.detail);
    /* The other process is forked, and where huge pages are large a fork ends all idle entries. */
    if (strncmp(scenario->name, "other-", strlen("other-")) != 0)
        CHECK_EQ(outcome.bystander_hit, monitor != PINDOWN_MONITOR_DISABLED);
    CHECK_EQ(scenario->beyond_auto,
             strchr("S?", expected_letter(scenario, PINDOWN_MONITOR_AUTO)) != NULL);
    if (scenario->threaded && found == 'C') {
        CHECK_OP(outcome.rounds, >=, setup.rounds);
        CHECK_OP(outcome.hits, >=, setup.rounds / 2);
    }
    if (rounds && scenario->threaded)
        printf("    %" PRIu64 " stale in %" PRIu64 " rounds, %" PRIu64 " hits\n",
               outcome.stale_rounds, outcome.rounds, outcome.hits);
}
