/* SPDX-License-Identifier: MIT */
/* What a search of the index asks for. */
#ifndef PD_RANGES_SEARCH_H
#define PD_RANGES_SEARCH_H

#include "ranges/node.h"

/*
 * A visitor gets the state and the span as the walk read them; the node may have changed since. It
 * can get the same node more than once. It returns false to end the walk.
 */
typedef bool pd_node_visitor(void *ctx, struct pd_node *node, union pd_state state,
                             struct pd_span span);

/* How a node lies to the span that is searched. */
enum pd_relation { PD_OVERLAPS, PD_COVERS, PD_INSIDE };

/* A search may pass over the nodes that pd_index_demote() has shown to be of no use to it. */
enum pd_purpose {
    PD_FOR_ANY = 0,
    PD_FOR_RELEASE = 1, /* it needs no node that is LOST already */
    PD_FOR_GET = 2,     /* it needs no node that will never be LIVE */
};

struct pd_search {
    struct pd_span span;
    enum pd_relation relation;
    enum pd_purpose purpose;
    struct pd_match match; /* zero: any node */
    pd_node_visitor *visit;
    void *ctx;
};

static inline bool pd_relates(struct pd_span node, enum pd_relation relation, struct pd_span span)
{
    return relation == PD_OVERLAPS ? pd_span_overlaps(node, span)
           : relation == PD_COVERS ? pd_span_covers(node, span)
                                   : pd_span_covers(span, node);
}

/* Returns false if the walk is to end. */
static inline __attribute__((always_inline)) bool pd_visit_if_wanted(const struct pd_search *search,
                                                                     struct pd_node *node)
{
    const union pd_state state = pd_node_state(node);
    if (state.life == PD_FREE || !pd_matches(state, &search->match))
        return true;
    const struct pd_span span = pd_node_span(node);
    return !pd_relates(span, search->relation, search->span) ||
           search->visit(search->ctx, node, state, span);
}

#endif
