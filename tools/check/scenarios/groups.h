/* SPDX-License-Identifier: MIT */
/* The scenarios of each file in this folder. A new table also goes in scenario_at(). */
#ifndef CHECK_GROUPS_H
#define CHECK_GROUPS_H

#include "scenarios.h"

/* Each list ends with an entry that has no name. */
extern const struct scenario mapping_scenarios[], advice_scenarios[], heap_scenarios[],
    raw_scenarios[], shared_scenarios[], runtime_scenarios[], threaded_scenarios[];

#endif
