/* SPDX-License-Identifier: MIT */
/* Prints failed registrations, on stderr. */
#ifndef RUN_FAILURES_TEXT_H
#define RUN_FAILURES_TEXT_H

#include "../journal.h"

#include <jansson.h>

enum { MAX_EXPLAINED = 20 };

/* What has been printed so far. It starts as zero. */
struct failure_log {
    bool announced[MAX_FAILURES];
    unsigned explained;
    uint64_t hashes[MAX_EXPLAINED]; /* of their causes and stacks */
};

/* Explains the failures that are new, and marks their processes in "changed". */
void announce_failures(const struct journal *journal, struct failure_log *log,
                       bool changed[MAX_PROCESSES]);

/* Takes an array of reports that with_failures() has completed. */
void print_failure_summary(const json_t *processes);

#endif
