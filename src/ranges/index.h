/* SPDX-License-Identifier: MIT */
/* Finds the nodes that overlap a range. Readers take no lock, so hooks can use it. */
#ifndef PD_RANGES_INDEX_H
#define PD_RANGES_INDEX_H

#include "ranges/search.h"

/* Also sets the nodes up. The caller must keep two of these from running at the same time. */
int pd_index_init(void);

/*
 * Makes a FREE node INACTIVE, with the other fields of the state. It is sequentially consistent. It
 * waits for no lock if the node is the monitor's.
 */
void pd_index_insert(struct pd_node *node, struct pd_span span, union pd_state state);
/* Makes the node FREE, and starts its next generation. It must not be LIVE. */
void pd_index_remove(struct pd_node *node);
/* The same for a node of the monitor's, with no wait. False if another removal is in the way. */
bool pd_index_try_remove(struct pd_node *node);
/* Says that an entry will never be LIVE from now on, so that most searches can pass over it. */
void pd_index_demote(struct pd_node *node);

/*
 * Visits every wanted node that is in the index for the whole of the walk. The time depends on the
 * nodes that it visits, and hardly on the others or on the length of the span.
 */
void pd_index_find(const struct pd_search *search);
/* Visits each node once, in a time that grows with the most nodes that there have ever been. */
void pd_index_all(struct pd_match match, pd_node_visitor *visit, void *ctx);
/* Whether a release of the span has any node to notify. Of LOST nodes, only watches count. */
bool pd_index_has(struct pd_span span);

extern _Atomic uint64_t pd_index_insertions_ __attribute__((visibility("hidden")));
/* This count goes up once a node can be found, and before pd_index_insert() returns. */
static inline uint64_t pd_index_insertions(void)
{
    return atomic_load(&pd_index_insertions_);
}

#ifdef PINDOWN_TEST_POINTS
const char *pd_index_check(void);
#endif

#endif
