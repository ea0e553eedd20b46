/* SPDX-License-Identifier: MIT */
/* Puts the cause of a failed registration in words. */
#ifndef RUN_FAILURES_WORDING_H
#define RUN_FAILURES_WORDING_H

#include "row.h"

#include <jansson.h>

/* An object with "cause", "reason" and "remedy". "name" is facts->name, made safe to print. */
json_t *failure_wording(const struct failure_facts *facts, const char *name);

#endif
