/* SPDX-License-Identifier: MIT */
/* Runs one scenario under one monitor, and reaches a verdict. */
#include "run.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

enum {
    ROUNDS = 3, /* a monitor must also see a range's second release, and its third */
    SETTLE_TRIES = 500,
    SETTLE_STEP_US = 2000,
};

const char *verdict_name(enum verdict verdict)
{
    static const char *const names[] = {
        [VERDICT_CAUGHT] = "caught", [VERDICT_NOT_CACHED] = "not cached",
        [VERDICT_STALE] = "stale",   [VERDICT_UNAVAILABLE] = "not available",
        [VERDICT_ERROR] = "error",
    };
    return names[verdict];
}

static bool sees_new_bytes(struct run *run, void *addr, size_t len)
{
    const int result = run_use(run, addr, len);
    if (result < 0)
        run_end(run, run_verdict_for(run, result), "%s", pindown_last_error());
    return result;
}

static bool is_hit(struct run *run, void *addr, size_t len)
{
    const uint64_t hits = run_stats(run).hits;
    if (!sees_new_bytes(run, addr, len))
        run_end(run, VERDICT_STALE, "wrong bytes from a buffer that was left alone");
    return run_stats(run).hits > hits;
}

/* A monitor may distrust a range for a moment after it was released. */
static bool becomes_hit(struct run *run, void *addr, size_t len)
{
    for (unsigned i = 0; i < SETTLE_TRIES; i++) {
        const uint64_t races = run_races(run);
        is_hit(run, addr, len);
        if (is_hit(run, addr, len))
            return true;
        if (run_races(run) == races)
            break;
        usleep(SETTLE_STEP_US);
    }
    return false;
}

/* Returns whether the buffer was cached before each replacement. */
static bool run_rounds(struct run *run)
{
    if (run->scenario->prepare)
        run->scenario->prepare(run);
    bool cached = true;
    while (run->outcome.rounds < ROUNDS && !run->outcome.stale_rounds) {
        cached &= becomes_hit(run, run->addr, run->len);
        run->scenario->replace(run);
        run->outcome.rounds++;
        run->outcome.stale_rounds += !sees_new_bytes(run, run->addr, run->len);
    }
    return cached;
}

static bool run_threads(struct run *run)
{
    const uint64_t hits = run_stats(run).hits;
    run->scenario->replace(run);
    return run_stats(run).hits > hits;
}

static const char *commonest_reason(const struct pindown_stats *stats)
{
    enum pindown_uncached most = 0;
    for (enum pindown_uncached reason = 0; pindown_uncached_name(reason); reason++)
        if (stats->uncached[reason] > stats->uncached[most])
            most = reason;
    return stats->uncached[most] ? pindown_uncached_name(most) : "invalidated";
}

static void judge(struct run *run)
{
    const struct setup *const setup = run->setup;
    const struct pindown_options options = {.size = sizeof options, .monitor = setup->monitor};
    if (run->scenario->threaded && run->scenario->prepare)
        run->scenario->prepare(run);
    const int error = setup->open(setup->device_name, &options, &run->device);
    if (error)
        run_end(run, error == -ENODEV || error == -ENOSYS ? VERDICT_UNAVAILABLE : VERDICT_ERROR,
                "%s", pindown_last_error());

    char *const bystander = run_map(run);
    becomes_hit(run, bystander, run->page);
    run->addr = run_map(run);
    run->len = BUFFER_PAGES * run->page;
    const bool cached = run->scenario->threaded ? run_threads(run) : run_rounds(run);
    run->outcome.bystander_hit = is_hit(run, bystander, run->page);

    const struct pindown_stats stats = run_stats(run);
    run->outcome.hits = stats.hits;
    if (run->outcome.stale_rounds)
        run->outcome.verdict = VERDICT_STALE;
    else if (!cached)
        run_end(run, VERDICT_NOT_CACHED, "%s", commonest_reason(&stats));
}

/* A separate function, so that no local variable changes between setjmp and longjmp. */
__attribute__((noinline)) static void judge_until_end(struct run *run)
{
    if (setjmp(run->escape) == 0)
        judge(run);
}

struct outcome scenario_run(const struct scenario *scenario, const struct setup *setup)
{
    struct run run = {.scenario = scenario, .setup = setup, .page = (size_t)sysconf(_SC_PAGESIZE)};
    judge_until_end(&run);
    /* The kernel unpins some time after an exit, and the next run shares the lock limit. */
    if (run.device && run.device->close(run.device) && run.outcome.verdict < VERDICT_STALE) {
        run.outcome.verdict = VERDICT_ERROR;
        snprintf(run.outcome.detail, sizeof run.outcome.detail, "%s", pindown_last_error());
    }
    return run.outcome;
}
