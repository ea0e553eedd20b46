/* SPDX-License-Identifier: MIT */
/* Finds the nodes that overlap a range. Readers take no lock, so hooks can use it. */
#ifndef PD_RANGES_INDEX_H
#define PD_RANGES_INDEX_H

#include "ranges/node.h"

/*
 * A visitor gets the state and the span as the walk read them; the node may have changed since. It
 * can get the same node more than once. It returns false to end the walk.
 */
typedef bool pd_node_visitor(void *ctx, struct pd_node *node, union pd_state state,
                             struct pd_span span);

/* Also sets the nodes up. The caller must keep two of these from running at the same time. */
int pd_index_init(void);

/* Makes a FREE node INACTIVE, with the other fields of the state. It is sequentially consistent. */
void pd_index_insert(struct pd_node *node, struct pd_span span, union pd_state state);
/* Makes the node FREE, and starts its next generation. It must not be LIVE. */
void pd_index_remove(struct pd_node *node);
/* The same for a hook, which must not wait. Returns false if another removal is in the way. */
bool pd_index_try_remove(struct pd_node *node);

/* Visits every overlapping node that is in the index for the whole of the walk. */
void pd_index_overlaps(struct pd_span span, pd_node_visitor *visit, void *ctx);
/* The same for the nodes that contain the span, in a time that does not depend on its length. */
void pd_index_covers(struct pd_span span, pd_node_visitor *visit, void *ctx);
/* Visits each node once. */
void pd_index_all(pd_node_visitor *visit, void *ctx);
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
