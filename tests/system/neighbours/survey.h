/* SPDX-License-Identifier: MIT */
/* Every way of replacing pages, each in a process of its own, with a neighbour or without. */
#ifndef TESTS_SURVEY_H
#define TESTS_SURVEY_H

#include "neighbour.h"
#include "scenarios.h"

enum order { WITHOUT_NEIGHBOUR, NEIGHBOUR_FIRST, PINDOWN_FIRST };

/* Indexed as scenario_at() is. A way that was left out has no name. */
struct survey {
    struct finding {
        const char *name;
        struct outcome pindown;
        unsigned rounds, noticed; /* replacements, and how many of them the neighbour learnt of */
    } ways[64];
};

/* Fewer ways then run. For a neighbour that starts slowly, and with TEST_PERCENT below 100. */
bool ways_share_a_process(void);
const struct survey *survey(enum pindown_monitor monitor, enum order order);

/* Counts and prints the ways in which pindown does worse than it did in "before". */
size_t count_losses(const struct survey *before, const struct survey *now, bool may_stop_caching);

#endif
