/* SPDX-License-Identifier: MIT */
/* The results of a check: a row for each scenario, and a column for each monitor. */
#ifndef CHECK_REPORT_H
#define CHECK_REPORT_H

#include "survey.h"

enum { CONTROL = PINDOWN_MONITOR_MANUAL, MAX_SCENARIOS = 64 };

/* The exit status where nothing could be tried. */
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

/* How the rows came out under "auto", and how many of them the control shows can fail. */
struct tally {
    unsigned verdicts[VERDICT_ERROR + 1];
    unsigned can_fail;
};

/* Whether the control ran, and the pages stayed the same or the registration followed them. */
bool row_cannot_fail(const struct row *row);
struct tally report_tally(const struct report *report);
int report_status(const struct report *report);

#endif
