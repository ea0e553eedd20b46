/* SPDX-License-Identifier: MIT */
/* Judges a use of a registration by the pages that it has lost. */
#ifndef RUN_CHECKS_H
#define RUN_CHECKS_H

#include "regions.h"

/* These run from best to worst. An operation gets the worst outcome among its buffers. */
enum outcome { OUTCOME_EXEMPT, OUTCOME_CHECKED, OUTCOME_UNCHECKED, OUTCOME_STALE };

/* Checks one buffer of an operation, reports it if stale, and worsens the outcome to match. */
void check_use(enum call call, struct region_name name, struct span used, enum outcome *outcome);
void count_operation(enum outcome outcome);

/*
 * Bounds for the addresses by which peers know this process's regions. They are empty unless some
 * region has lost pages.
 */
struct span suspect_addresses(void);

/*
 * Looks for a region with this remote key that holds the first byte of a range. The result is
 * OUTCOME_EXEMPT if there is none, and with OUTCOME_STALE all of *finding but its call is filled
 * in. If the range is empty or overruns the region, only its first byte is judged.
 */
enum outcome examine_offer(uint32_t remote_key, struct span offered, struct finding_row *finding);

#endif
