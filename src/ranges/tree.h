/* SPDX-License-Identifier: MIT */
/* The part of the index that takes the nodes for which a hash chain has no room. */
#ifndef PD_RANGES_TREE_H
#define PD_RANGES_TREE_H

#include "ranges/search.h"

/* In pd_node.chain. To a reader that came by a chain, it looks like the end of another chain. */
#define PD_IN_TREE 0xc0000000U

static inline bool pd_is_in_tree(const struct pd_node *node)
{
    return (atomic_load_explicit(&node->chain, memory_order_relaxed) & PD_IN_TREE) == PD_IN_TREE;
}

/* These three wait for a lock, so they are not for hooks. False: the process has no node left. */
bool pd_tree_insert(struct pd_node *node);
void pd_tree_remove(const struct pd_node *node);
/* From now on the node is needed only by searches for these enum pd_purpose bits, or for any. */
void pd_tree_demote(struct pd_node *node, unsigned purposes);

/* Takes no lock. It gives up, and returns false, if writers keep sending it back to the start. */
bool pd_tree_find(const struct pd_search *search);

#ifdef PINDOWN_TEST_POINTS
const char *pd_tree_check(uint32_t leaves);
#endif

#endif
