/* SPDX-License-Identifier: MIT */
/* The results of a check: a row for each scenario, and a column for each monitor. */
#ifndef CHECK_REPORT_H
#define CHECK_REPORT_H

#include "survey.h"

/* The control is a cache that hears of no release, so it shows whether a scenario can fail. */
enum { CONTROL = PINDOWN_MONITOR_MANUAL, MAX_SCENARIOS = 64 };

/* The exit status when no scenario that can fail was run. */
enum { CHECK_NO_CLAIM = 3 };

struct row {
    const struct scenario *scenario;
    struct outcome cells[MONITORS];
};

struct report {
    const char *device;
    struct machine machine;
    bool columns[MONITORS];
    struct row rows[MAX_SCENARIOS];
    size_t row_count;
};

/* The number of rows with each verdict under "auto", and the number whose control went stale. */
struct tally {
    unsigned verdicts[VERDICT_ERROR + 1];
    unsigned can_fail;
};

/*
 * Whether the control ran and did not go stale: the pages stayed the same, or the registration
 * followed them.
 */
bool row_cannot_fail(const struct row *row);
struct tally report_tally(const struct report *report);
int report_status(const struct report *report);

#endif
