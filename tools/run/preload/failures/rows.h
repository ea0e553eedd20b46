/* SPDX-License-Identifier: MIT */
/* Writes failures to the journal, and decides which are worth examining. */
#ifndef RUN_FAILURES_ROWS_H
#define RUN_FAILURES_ROWS_H

#include "journal.h"

struct failed_call {
    enum call call;
    int error;
    uint64_t arguments; /* a hash */
};

/* Returns the cause, and fills in the facts that go with it. They start as zero. */
typedef enum failure_cause examine_fn(const void *request, int error, struct failure_facts *facts);

/* Counts a failure. examine() is called only if it may find something new. */
void failure_record(struct failed_call failed, examine_fn *examine, const void *request);

#endif
