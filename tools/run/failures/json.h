/* SPDX-License-Identifier: MIT */
/* Turns the journal's failed registrations into JSON, under the rules of report.h. */
#ifndef RUN_FAILURES_JSON_H
#define RUN_FAILURES_JSON_H

#include "../journal.h"

#include <jansson.h>

json_t *failure_json(const struct journal *journal, uint32_t index);

/* Adds the list "failures" to a process's report, and returns that. Process 0 has none. */
json_t *with_failures(json_t *report, const struct journal *journal, uint32_t process);

#endif
