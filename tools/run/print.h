/* SPDX-License-Identifier: MIT */
/* Prints the report as text, on stderr. */
#ifndef RUN_PRINT_H
#define RUN_PRINT_H

#include "journal.h"

#include <jansson.h>

void print_finding(const json_t *finding, int pid, const char *program);

struct summary {
    const struct journal *journal;
    const json_t *processes;   /* an array of report_process() */
    uint64_t counts[COUNTERS]; /* summed over the processes, except that the peak is the largest */
    uint64_t still_running;
};

void print_summary(const struct summary *summary);

#endif
