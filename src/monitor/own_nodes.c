/* SPDX-License-Identifier: MIT */
#include "monitor/own_nodes.h"

#include "monitor/index.h"
#include "monitor/state.h"

struct own_node {
    struct pd_node node;
    _Atomic uint32_t next_free; /* not node.link: a pop that is about to fail may still read it */
    uint32_t older;             /* in the list of all of them; set once */
};

/* The free stack's head is an id and, above it, a count of changes that rules out ABA. */
static uint64_t changed_to(uint64_t head, uint32_t id)
{
    return ((head | UINT32_MAX) + 1) | id;
}

static void push_free(struct pd_node *node)
{
    _Atomic uint64_t *const stack = &pd_state()->free_own_nodes;
    uint64_t head = atomic_load(stack);
    do
        atomic_store_explicit(&((struct own_node *)node)->next_free, (uint32_t)head,
                              memory_order_relaxed);
    while (!atomic_compare_exchange_weak(stack, &head, changed_to(head, pd_node_id(node))));
}

static struct pd_node *pop_free(void)
{
    _Atomic uint64_t *const stack = &pd_state()->free_own_nodes;
    for (uint64_t head = atomic_load(stack); (uint32_t)head;) {
        struct own_node *const top = (struct own_node *)pd_node_at((uint32_t)head);
        if (atomic_compare_exchange_weak(stack, &head,
                                         changed_to(head, atomic_load(&top->next_free))))
            return &top->node;
    }
    return NULL;
}

static void recycle_dead(struct pd_owner *owner)
{
    for (uint32_t id = atomic_load(&owner->dead) ? atomic_exchange(&owner->dead, 0) : 0; id;) {
        struct pd_node *const dead = pd_node_at(id);
        id = dead->link;
        pd_own_node_drop(dead);
    }
}

static struct pd_node *take_new(void)
{
    _Atomic uint32_t *const newest = &pd_state()->newest_own_node;
    struct pd_node_list batch = {0};
    for (struct pd_node *node; (node = pd_node_take(&batch)); push_free(node)) {
        uint32_t *const older = &((struct own_node *)node)->older;
        *older = atomic_load(newest);
        while (!atomic_compare_exchange_weak(newest, older, pd_node_id(node)))
            continue;
        if (!batch.first)
            return node;
    }
    return NULL;
}

void pd_own_nodes_all(void (*visit)(void *ctx, const struct pd_node *node), void *ctx)
{
    for (uint32_t id = atomic_load(&pd_state()->newest_own_node); id;) {
        const struct own_node *const own = (const struct own_node *)pd_node_at(id);
        visit(ctx, &own->node);
        id = own->older;
    }
}

struct pd_node *pd_own_node_add(struct pd_span span, uint64_t bits)
{
    struct pd_owner *const owner = &pd_state()->own_nodes;
    recycle_dead(owner);
    struct pd_node *node = pop_free();
    if (!node)
        node = take_new();
    if (node)
        pd_index_insert(node, span, pd_owner_bits(owner) | bits);
    return node;
}

void pd_own_node_drop(struct pd_node *node)
{
    if (pd_index_try_remove(node))
        push_free(node);
    else
        pd_owner_push(&pd_state()->own_nodes, node);
}
