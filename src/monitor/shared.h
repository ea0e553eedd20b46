/* SPDX-License-Identifier: MIT */
/* Starts to monitor shared and file memory, whose pages another process can release unreported. */
#ifndef PD_MONITOR_SHARED_H
#define PD_MONITOR_SHARED_H

#include "monitor/mappings.h"
#include "monitor/validate.h"

/* Whether the memory is to get a witness, if it can have one. */
bool pd_wants_witness(const struct pd_client *client, const struct pd_memory *memory);

/* The candidate has a survey. */
void pd_start_shared(struct pd_candidate *candidate, struct pd_node *node, bool seen_before,
                     struct pd_monitoring *monitoring);
/* For memory in a known mapping that is monitored. False if a survey is needed after all. */
bool pd_start_shared_in(struct pd_known known, struct pd_candidate *candidate, struct pd_node *node,
                        struct pd_monitoring *monitoring);

#endif
