/* SPDX-License-Identifier: MIT */
/* Finds the nodes that overlap a range. Readers take no lock, so hooks can use it. */
#ifndef PD_MONITOR_INDEX_H
#define PD_MONITOR_INDEX_H

#include "monitor/node.h"

/*
 * Gets the state and span as they were read; the node may have changed since. It can get a node
 * more than once. Returns false to end the walk.
 */
typedef bool pd_node_visitor(void *ctx, struct pd_node *node, uint64_t state, struct pd_span span);

/* Callers serialise this one. */
int pd_index_init(void);

/* Gives the node its span and state bits, with INDEXED. Sequentially consistent. */
void pd_index_insert(struct pd_node *node, struct pd_span span, uint64_t bits);
/* Starts the node's next generation. It must not be LIVE. */
void pd_index_remove(struct pd_node *node);
/* The same for a hook, which must not wait: false if another removal is in the way. */
bool pd_index_try_remove(struct pd_node *node);

/* Visits every overlapping node that is in the index for the whole of the walk. */
void pd_index_overlaps(struct pd_span span, pd_node_visitor *visit, void *ctx);
/* The same for the nodes that cover the span, in a time that does not depend on its length. */
void pd_index_covers(struct pd_span span, pd_node_visitor *visit, void *ctx);
/* Whether a release of the span would be news to any node. A lost one only awaits its removal. */
bool pd_index_has(struct pd_span span);
extern _Atomic uint64_t pd_index_insertions_ __attribute__((visibility("hidden")));
/* Goes up once a node can be found, and before pd_index_insert() returns. */
static inline uint64_t pd_index_insertions(void)
{
    return atomic_load(&pd_index_insertions_);
}

/* Visits each node once. */
void pd_index_all(pd_node_visitor *visit, void *ctx);

#endif
