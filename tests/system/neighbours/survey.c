/* SPDX-License-Identifier: MIT */
/* The survey that survey.h declares. */
#include "survey.h"
#include "scenarios/run.h"

#include <stdio.h>
#include <string.h>

static const struct scenario *current;
static struct finding *finding;

/* Starts the neighbour only once a cache is open and in use. */
static int open_then_start(const char *name, const struct pindown_options *options,
                           struct device **device)
{
    static bool started;
    const int error = device_open_uring(name, options, device);
    if (!error && !started) {
        CHECK(pinned_use(*device, map_apart(pages(1)), 1));
        neighbour.start();
        started = true;
    }
    return error;
}

static void replace_under_both(struct run *run)
{
    neighbour.track(run->addr, run->len);
    current->replace(run);
    finding->rounds++;
    finding->noticed += neighbour.noticed(run->addr, run->len);
}

bool scenarios_share_a_process(void)
{
    /* In one process, a neighbour's userfaultfd would soon have all of the mappings. */
    return neighbour.slow_start || (rounds(100) < 100 && !neighbour.uses_userfaultfd);
}

static bool wanted(const struct scenario *scenario)
{
    if (!scenarios_share_a_process())
        return !scenario->preload;
    return strcmp(scenario->group, "mappings") == 0 || strcmp(scenario->name, "dontneed") == 0 ||
           strcmp(scenario->name, "free-mapped") == 0 ||
           strcmp(scenario->name, "syscall-munmap") == 0 || strstr(scenario->name, "brk");
}

static void run_scenarios(struct survey *result, size_t first, size_t end,
                          enum pindown_monitor monitor, enum order order)
{
    const struct setup setup = {
        .open = order == PINDOWN_FIRST ? open_then_start : device_open_uring,
        .monitor = monitor,
        .rounds = 400,
        .plugin = CHECK_PLUGIN,
    };
    if (order == NEIGHBOUR_FIRST)
        neighbour.start();
    for (size_t i = first; i < end && (current = scenario_at(i)); i++) {
        if (!wanted(current))
            continue;
        struct scenario scenario = *current;
        if (order != WITHOUT_NEIGHBOUR && !scenario.threaded)
            scenario.replace = replace_under_both;
        finding = &result->scenarios[i];
        finding->name = scenario.name;
        finding->pindown = scenario_run(&scenario, &setup);
    }
}

const struct survey *survey(enum pindown_monitor monitor, enum order order)
{
    struct survey *const result =
        mmap(NULL, sizeof *result, READ_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(result != MAP_FAILED && !scenario_at(COUNT_OF(result->scenarios)));
    const size_t stride = scenarios_share_a_process() ? COUNT_OF(result->scenarios) : 1;
    for (size_t i = 0; scenario_at(i); i += stride) {
        const pid_t child = child_start();
        if (child == 0) {
            run_scenarios(result, i, i + stride, monitor, order);
            child_done();
        }
        child_wait(child);
    }
    return result;
}

size_t count_losses(const struct survey *before, const struct survey *now, bool may_stop_caching)
{
    size_t losses = 0;
    for (size_t i = 0; scenario_at(i); i++) {
        const enum verdict was = before->scenarios[i].pindown.verdict;
        const struct outcome *const is = &now->scenarios[i].pindown;
        /*
         * A blind spot that depends on a race counts as one even if "before" did not run into it.
         */
        const bool blind = was == VERDICT_STALE || scenario_at(i)->beyond_auto;
        bool lost = is->verdict == VERDICT_ERROR || (is->verdict == VERDICT_STALE && !blind);
        if (was == VERDICT_CAUGHT && is->verdict == VERDICT_NOT_CACHED)
            lost = !may_stop_caching;
        if (lost && now->scenarios[i].name) {
            printf("    %s: %s before, now %s (%s)\n", now->scenarios[i].name, verdict_name(was),
                   verdict_name(is->verdict), is->detail);
            losses++;
        }
    }
    return losses;
}
