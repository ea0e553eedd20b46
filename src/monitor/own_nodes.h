/* SPDX-License-Identifier: MIT */
/*
 * The nodes that the monitor owns itself: known mappings, witnesses, and the ranges that are
 * registered with the userfaultfd. Hooks add and drop these too, so nothing here waits. A hook must
 * block signals first, or a handler that jumps out could leave a lock of the index taken.
 */
#ifndef PD_MONITOR_OWN_NODES_H
#define PD_MONITOR_OWN_NODES_H

#include "ranges/ranges.h"

struct pd_own_node {
    struct pd_node node;
    _Atomic uint32_t next_free; /* not node.link: a pop that is about to fail may still read it */
    uint32_t older;             /* the next in the list of all of them; set once */
};

/* Once in each process, under the setup lock. */
void pd_own_nodes_init(void);

/*
 * Puts an INACTIVE node in the index, or returns NULL if there is no room. If the node is made
 * LIVE, it is reused after it has been invalidated or retired.
 */
struct pd_node *pd_own_node_add(struct pd_span span, union pd_state state);
/* For a node that must be filled in before it is put in the index. It is FREE, or NULL. */
struct pd_node *pd_own_node_take(void);
/* Ends a node that was never made LIVE. */
void pd_own_node_drop(struct pd_node *node);
/* Searches among those of one kind that are LIVE. */
static inline void pd_own_nodes_find(enum pd_kind kind, enum pd_relation relation,
                                     struct pd_span span, pd_node_visitor *visit, void *ctx)
{
    const struct pd_match match = pd_both(PD_WHERE(owner, PD_OWNER_MONITOR),
                                          pd_both(PD_WHERE(kind, kind), PD_WHERE(life, PD_LIVE)));
    pd_index_find(&(struct pd_search){span, relation, PD_FOR_ANY, match, visit, ctx});
}
/* Visits them all, in use or not, in a time that does not grow with the number of entries. */
void pd_own_nodes_all(void (*visit)(void *ctx, const struct pd_node *node), void *ctx);

#ifdef PINDOWN_TEST_POINTS
const char *pd_own_nodes_check(void);
#endif

#endif
