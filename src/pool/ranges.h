/* SPDX-License-Identifier: MIT */
/* A set of disjoint address ranges (a treap). It never allocates, and its user locks it. */
#ifndef PD_POOL_RANGES_H
#define PD_POOL_RANGES_H

#include <stdint.h>

struct pd_range_node {
    uintptr_t start, end;
    struct pd_range_node *low, *high;
};

/*
 * A node's place in the treap's heap order is a hash of its start. Mappings come at evenly spaced
 * addresses, which a single multiplication would not scatter.
 */
static inline uint64_t pd_range_priority(const struct pd_range_node *node)
{
    const uint64_t mixed = node->start * UINT64_C(0x9e3779b97f4a7c15);
    return (mixed ^ mixed >> 32) * UINT64_C(0x9e3779b97f4a7c15);
}

void pd_ranges_insert(struct pd_range_node **root, struct pd_range_node *node);
void pd_ranges_remove(struct pd_range_node **root, const struct pd_range_node *node);

/* Any one range that overlaps [start, end), or NULL. */
struct pd_range_node *pd_ranges_find(struct pd_range_node *root, uintptr_t start, uintptr_t end);

#endif
