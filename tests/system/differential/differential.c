/* SPDX-License-Identifier: MIT */
/*
 * Tests that the cache is never worse than none. Each random program runs under "disabled" and then
 * under "auto". DIFFERENTIAL_SEEDS sets the number of programs of each kind.
 */
#include "program.h"

#include "host.h"

#include <stdio.h>
#include <stdlib.h>

enum { MIB = 1 << 20 };

static const char *const kinds[] = {"one-process",          "tiny-limit", "slices",
                                    "huge-pages",           "processes",  "processes-slices",
                                    "processes-huge-pages", NULL};
static const struct program programs[] = {
    {0, 8 * MIB, 1, false, false}, {0, 1 * MIB, 1, false, false}, {0, 8 * MIB, 1, false, true},
    {0, 8 * MIB, 1, true, false},  {0, 8 * MIB, 4, false, false}, {0, 4 * MIB, 3, false, true},
    {0, 8 * MIB, 2, true, false}};

struct verdict {
    size_t failures, slow_forks; /* of the run with a cache, that break the promise */
    size_t at_limit, probes;     /* steps that fail with no cache; probes that had room */
    uint64_t pins[2];
};

static void compare(const struct program *program, struct pindown_options options,
                    struct verdict *verdict)
{
    const struct run *const off =
        program_run(program, (struct pindown_options){.monitor = PINDOWN_MONITOR_DISABLED}, NULL);
    const struct run *const on = program_run(program, options, off);
    /*
     * A small working set may stay at a fork. The rest is for what the library itself has written.
     */
    const size_t may_copy = (program->huge_pages ? 8 : 1) * MIB + MIB / 2;
    for (size_t i = 0; i < STEPS; i++) {
        const struct outcome *const first = &off->steps[i], *const second = &on->steps[i];
        verdict->at_limit += first->failed;
        verdict->slow_forks += first->action == FORK && second->bytes > first->bytes + may_copy;
        if (first->failed || first->pinned > program_promise(program, first->action))
            continue;
        verdict->probes += first->action >= PROBE_GET && first->bytes;
        if (second->failed && !verdict->failures++)
            printf("    seed %ju, step %zu: a %s fails only with the cache\n",
                   (uintmax_t)program->seed, i,
                   first->action == GET || first->action == PROBE_GET ? "get" : "registration");
    }
    verdict->pins[0] += off->registrations;
    verdict->pins[1] += on->registrations;
}

static struct verdict judge(struct program program, struct pindown_options options)
{
    const char *const seeds = getenv("DIFFERENTIAL_SEEDS");
    struct verdict verdict = {0};
    for (program.seed = seeds ? strtoul(seeds, NULL, 10) : 3; program.seed; program.seed--)
        compare(&program, options, &verdict);
    printf("    %zu failures, %zu slow forks; %ju pins for %ju; %zu steps fail with no cache\n",
           verdict.failures, verdict.slow_forks, (uintmax_t)verdict.pins[1],
           (uintmax_t)verdict.pins[0], verdict.at_limit);
    return verdict;
}

TEST_EACH_FOR(what_succeeds_with_no_cache_succeeds_with_one, kinds, 250)
{
    unsetenv("PINDOWN_MONITOR");
    const struct verdict verdict = judge(programs[variant], (struct pindown_options){0});
    CHECK_EQ(verdict.failures, 0);
    CHECK_EQ(verdict.slow_forks, 0);
    CHECK_OP(verdict.pins[1], <, verdict.pins[0] / 2);
    CHECK_OP(verdict.probes, >, 20);
}

TEST(control_a_cache_with_no_budget_takes_the_headroom)
{
    CHECK_OP(judge(programs[0], (struct pindown_options){.max_bytes = SIZE_MAX}).failures, >, 0);
}

TEST(control_idle_pins_that_stay_make_a_fork_copy)
{
    const struct pindown_options options = {.flags = PINDOWN_OPTION_KEEP_AT_FORK};
    CHECK_OP(judge(programs[0], options).slow_forks, >, 0);
}

TEST(control_widening_makes_a_later_get_fail)
{
    CHECK_OP(judge(programs[1], (struct pindown_options){.flags = PINDOWN_OPTION_WIDEN}).failures,
             >, 0);
}
