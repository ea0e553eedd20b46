/* SPDX-License-Identifier: MIT */
#include "monitor/node.h"

#include <errno.h>

#include "os/error.h"

enum { BATCH = 64 };

char *pd_nodes;
static struct pd_zone zone;
static void *_Atomic owner_table;

static struct pd_owner *_Atomic *owners(void)
{
    return atomic_load_explicit(&owner_table, memory_order_relaxed);
}

int pd_nodes_init(void)
{
    int error = pd_wiped_once(&owner_table, PD_MAX_OWNERS * sizeof(void *));
    if (!error)
        error = pd_zone_reserve(&zone, (size_t)PD_MAX_NODES * PD_NODE_SIZE);
    if (!error && !pd_nodes)
        pd_nodes = atomic_load(&zone.base);
    if (!error && pd_node_count() == 0 && !pd_zone_take(&zone, BATCH * PD_NODE_SIZE))
        error = pindown_fail(-ENOMEM, "no memory for the table of ranges");
    return error;
}

int pd_owner_add(struct pd_owner *owner)
{
    for (uint32_t id = PD_OWNER_MONITOR + 1; !owner->id && id < PD_MAX_OWNERS; id++)
        if (!atomic_load(&owners()[id]))
            owner->id = id;
    if (!owner->id)
        return pindown_fail(-EMFILE, "%d caches and watchers are open, which is the limit",
                            PD_MAX_CLIENTS);
    /* A child that was forked in the middle of a kill has queued a node that it does not have. */
    atomic_store(&owner->dead, 0);
    atomic_store(&owners()[owner->id], owner);
    return 0;
}

void pd_owner_remove(struct pd_owner *owner)
{
    atomic_store(&owners()[owner->id], NULL);
    owner->id = 0;
}

void pd_owner_push(struct pd_owner *owner, struct pd_node *node)
{
    uint32_t head = atomic_load(&owner->dead);
    do
        node->link = head;
    while (!atomic_compare_exchange_weak(&owner->dead, &head, pd_node_id(node)));
}

uint32_t pd_node_count(void)
{
    return (uint32_t)(atomic_load(&zone.used) / PD_NODE_SIZE);
}

struct pd_node *pd_node_take(struct pd_node_list *list)
{
    if (!list->first) {
        char *const batch = pd_zone_take(&zone, BATCH * PD_NODE_SIZE);
        if (!batch)
            return NULL;
        for (size_t i = BATCH; i-- > 0;)
            pd_node_give(list, (struct pd_node *)(batch + i * PD_NODE_SIZE));
    }
    struct pd_node *const node = pd_node_at(list->first);
    list->first = node->link;
    return node;
}

bool pd_node_kill(struct pd_node *node, uint64_t seen, uint64_t extra)
{
    /* Before the kill, since after it the owner may give up waiting, and its id be reused. */
    struct pd_owner *const owner = atomic_load(&owners()[pd_state_owner(seen)]);
    uint64_t state = seen, next;
    do {
        next = (state | extra) & ~(uint64_t)PD_NODE_LIVE;
        if (!pd_same_generation(state, seen) || next == state)
            return false;
    } while (!atomic_compare_exchange_weak(&node->state, &state, next));
    if (!(state & PD_NODE_LIVE))
        return false;

    pd_step(PD_STEP_KILL_MARKED);
    pd_owner_push(owner, node);
    return true;
}
