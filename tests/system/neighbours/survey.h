/* SPDX-License-Identifier: MIT */
/*
 * Runs the scenarios of "pindown check", each in a process of its own, with a neighbour or without.
 */
#ifndef TESTS_SURVEY_H
#define TESTS_SURVEY_H

#include "neighbour.h"
#include "scenarios.h"

enum order { WITHOUT_NEIGHBOUR, NEIGHBOUR_FIRST, PINDOWN_FIRST };

/* Indexed as scenario_at() is. A scenario that was left out has no name. */
struct survey {
    struct finding {
        const char *name;
        struct outcome pindown;
        unsigned rounds, noticed; /* replacements, and how many of them the neighbour learnt of */
    } scenarios[64];
};

/*
 * This is true for a neighbour that starts slowly, and with TEST_PERCENT below 100. Fewer scenarios
 * then run.
 */
bool scenarios_share_a_process(void);
const struct survey *survey(enum pindown_monitor monitor, enum order order);

/* Counts and prints the scenarios in which pindown does worse than it did in "before". */
size_t count_losses(const struct survey *before, const struct survey *now, bool may_stop_caching);

#endif
