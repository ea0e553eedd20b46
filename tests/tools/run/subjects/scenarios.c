/* SPDX-License-Identifier: MIT */
/*
 * Without arguments, lists the scenarios of "pindown check". With SCENARIO manual|auto, runs one on
 * a pindown cache, which under "manual" is told nothing, and prints whether the device saw old
 * bytes.
 */
#include "scenarios.h"
#include "subject.h"

#include <stdio.h>
#include <string.h>

int main(int argc, char **argv)
{
    if (argc != 3) {
        const struct scenario *scenario;
        for (size_t i = 0; (scenario = scenario_at(i)); i++)
            printf("%s %s %d\n", scenario->name, scenario->preload ? scenario->preload : "-",
                   scenario->beyond_auto);
        return 0;
    }
    const bool told = strcmp(argv[2], "manual") != 0;
    const struct setup setup = {
        .open = device_open_uring,
        .monitor = told ? PINDOWN_MONITOR_AUTO : PINDOWN_MONITOR_MANUAL,
        .rounds = 400,
        .plugin = PLUGIN,
    };
    REQUIRE(scenario_named(argv[1]));
    const struct outcome outcome = scenario_run(scenario_named(argv[1]), &setup);
    if (outcome.verdict == VERDICT_UNAVAILABLE)
        subject_skip(outcome.detail);
    REQUIRE(outcome.verdict != VERDICT_ERROR);
    subject_saw(outcome.verdict != VERDICT_STALE);
    return 0;
}
