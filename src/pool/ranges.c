/* SPDX-License-Identifier: MIT */
#include "ranges.h"

#include <stddef.h>

static struct pd_range_node **toward(struct pd_range_node *from, const struct pd_range_node *node)
{
    return node->start < from->start ? &from->low : &from->high;
}

void pd_ranges_insert(struct pd_range_node **root, struct pd_range_node *node)
{
    while (*root && pd_range_priority(*root) > pd_range_priority(node))
        root = toward(*root, node);

    struct pd_range_node **low = &node->low, **high = &node->high;
    for (struct pd_range_node *rest = *root; rest; rest = *toward(rest, node)) {
        if (rest->start < node->start) {
            *low = rest;
            low = &rest->high;
        } else {
            *high = rest;
            high = &rest->low;
        }
    }
    *low = *high = NULL;
    *root = node;
}

void pd_ranges_remove(struct pd_range_node **root, const struct pd_range_node *node)
{
    while (*root != node)
        root = toward(*root, node);

    struct pd_range_node *low = node->low, *high = node->high;
    while (low && high) {
        if (pd_range_priority(low) > pd_range_priority(high)) {
            *root = low;
            root = &low->high;
            low = low->high;
        } else {
            *root = high;
            root = &high->low;
            high = high->low;
        }
    }
    *root = low ? low : high;
}

struct pd_range_node *pd_ranges_find(struct pd_range_node *root, uintptr_t start, uintptr_t end)
{
    while (root && (end <= root->start || start >= root->end))
        root = end <= root->start ? root->low : root->high;
    return root;
}
