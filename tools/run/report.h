/* SPDX-License-Identifier: MIT */
/*
 * Reads the journal. The results are the JSON that --json writes and that the text is made from;
 * every string in them is safe to print. Only one thread at a time may call these.
 */
#ifndef RUN_REPORT_H
#define RUN_REPORT_H

#include "journal.h"

#include <jansson.h>

/* The index past the last claimed row of a table. */
uint32_t report_rows(const _Atomic uint32_t *claimed, uint32_t limit);

json_t *report_text(const struct journal *journal, uint32_t index);

json_t *number(uint64_t value);
json_t *range_json(struct span range);

/* Each gives an object with "call" and "stack". The second takes a row of journal->sites. */
json_t *call_json(const struct journal *journal, uint32_t call, uint32_t stack);
json_t *registration_json(const struct journal *journal, uint32_t index);

/* NULL if the row is not published yet. */
json_t *report_finding(const struct journal *journal, uint32_t index);

/* The whole report of one process. "process" is below MAX_PROCESSES. */
json_t *report_process(const struct journal *journal, uint32_t process);

/* The same, for a process that had nothing to record. */
json_t *report_idle_process(const struct journal *journal, int pid, const char *program);

#endif
