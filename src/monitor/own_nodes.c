/* SPDX-License-Identifier: MIT */
#include "monitor/own_nodes.h"

struct own_nodes {
    struct pd_owner owner;
    _Atomic uint64_t free; /* a stack */
    _Atomic uint32_t newest;
};
static PD_WIPED(the_nodes, struct own_nodes);

static struct own_nodes *nodes(void)
{
    return pd_wiped(&the_nodes);
}

void pd_own_nodes_init(void)
{
    nodes()->owner.id = PD_OWNER_MONITOR;
    pd_owner_add(&nodes()->owner);
}

/* The free stack's head is an id and, above it, a count of changes that rules out ABA. */
static uint64_t changed_to(uint64_t head, uint32_t id)
{
    return ((head | UINT32_MAX) + 1) | id;
}

static void push_free(struct pd_node *node)
{
    _Atomic uint64_t *const stack = &nodes()->free;
    uint64_t head = atomic_load(stack);
    do
        atomic_store_explicit(&((struct pd_own_node *)node)->next_free, (uint32_t)head,
                              memory_order_relaxed);
    while (!atomic_compare_exchange_weak(stack, &head, changed_to(head, pd_node_id(node))));
}

static struct pd_node *pop_free(void)
{
    _Atomic uint64_t *const stack = &nodes()->free;
    for (uint64_t head = atomic_load(stack); (uint32_t)head;) {
        struct pd_own_node *const top = (struct pd_own_node *)pd_node_at((uint32_t)head);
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

/* Takes a batch of new nodes. It returns one, and puts the others on the free stack. */
static struct pd_node *take_new(void)
{
    _Atomic uint32_t *const newest = &nodes()->newest;
    struct pd_free_nodes batch = {0};
    for (struct pd_node *node; (node = pd_node_take(&batch)); push_free(node)) {
        uint32_t *const older = &((struct pd_own_node *)node)->older;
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
    for (uint32_t id = atomic_load(&nodes()->newest); id;) {
        const struct pd_own_node *const own = (const struct pd_own_node *)pd_node_at(id);
        visit(ctx, &own->node);
        id = own->older;
    }
}

struct pd_node *pd_own_node_take(void)
{
    recycle_dead(&nodes()->owner);
    struct pd_node *const node = pop_free();
    return node ? node : take_new();
}

struct pd_node *pd_own_node_add(struct pd_span span, union pd_state state)
{
    struct pd_node *const node = pd_own_node_take();
    state.owner = PD_OWNER_MONITOR;
    if (node)
        pd_index_insert(node, span, state);
    return node;
}

void pd_own_node_drop(struct pd_node *node)
{
    /* If the index is busy, the next pd_own_node_add() tries again. */
    if (pd_index_try_remove(node))
        push_free(node);
    else
        pd_owner_push(&nodes()->owner, node);
}

#ifdef PINDOWN_TEST_POINTS
static void count_unless_live(void *count, const struct pd_node *node)
{
    *(uint32_t *)count += !pd_is_live(pd_node_state(node));
}

const char *pd_own_nodes_check(void)
{
    uint32_t unused = 0, reusable = 0;
    pd_own_nodes_all(count_unless_live, &unused);
    for (uint32_t id = (uint32_t)nodes()->free; id && reusable <= unused; reusable++) {
        const struct pd_own_node *const own = (const struct pd_own_node *)pd_node_at(id);
        PD_INVARIANT(pd_node_life(&own->node) == PD_FREE,
                     "the monitor's free nodes are not in the index");
        id = own->next_free;
    }
    for (uint32_t id = nodes()->owner.dead; id; id = pd_node_at(id)->link)
        reusable++;
    PD_INVARIANT(reusable == unused, "each of the monitor's nodes is live, queued or free");
    return NULL;
}
#endif
