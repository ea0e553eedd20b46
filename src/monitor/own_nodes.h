/* SPDX-License-Identifier: MIT */
/*
 * The nodes that the monitor owns itself: known mappings and watched ranges. Hooks make these too,
 * so nothing here waits. A hook holds signals back first.
 */
#ifndef PD_MONITOR_OWN_NODES_H
#define PD_MONITOR_OWN_NODES_H

#include "monitor/node.h"

/* Puts a node in the index. One that is LIVE is ended by killing it. NULL if there is no room. */
struct pd_node *pd_own_node_add(struct pd_span span, uint64_t bits);
/* Ends a node that was never LIVE. */
void pd_own_node_drop(struct pd_node *node);
/* Visits them all, in use or not, in a time that does not grow with the entries. */
void pd_own_nodes_all(void (*visit)(void *ctx, const struct pd_node *node), void *ctx);

#endif
