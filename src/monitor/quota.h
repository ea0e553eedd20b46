/* SPDX-License-Identifier: MIT */
/* Keeps the monitor from harming a process that has very many mappings. */
#ifndef PD_MONITOR_QUOTA_H
#define PD_MONITOR_QUOTA_H

#include "os/memory.h"

/*
 * Before Linux 6.11 a survey reads the maps file from its first line, so a survey of each mapping
 * would take quadratic time. The lines that surveys read are therefore a debt, of which each miss
 * in a new mapping pays off a little. While the debt is too large, such misses are not cached.
 */
bool pd_quota_allows_survey(void);
void pd_quota_charge_lines(unsigned lines);
/* For a miss that has done without a survey. Returns the debt that there was. */
long pd_quota_pay_off(void);
/*
 * A witness takes several surveys of this many lines each. It is allowed while that leaves enough
 * for private memory. Small mappings have a debt of their own too, which is paid off more slowly.
 */
bool pd_quota_allows_witness(size_t lines, struct pd_span mapping);
void pd_quota_charge_witness(size_t lines);

/*
 * A mapping that is registered with the userfaultfd no longer merges with its neighbours, so each
 * registration can add two mappings. So can a witness. Both are refused once half of
 * vm.max_map_count is used.
 */
bool pd_quota_allows_mapping(void);

#endif
