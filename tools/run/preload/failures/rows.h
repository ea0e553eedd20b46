/* SPDX-License-Identifier: MIT */
/* Writes failures to the journal, and counts equal ones in one row. */
#ifndef RUN_FAILURES_ROWS_H
#define RUN_FAILURES_ROWS_H

#include "journal.h"

void failure_record(enum call call, int error, const struct failure_facts *facts);

#endif
