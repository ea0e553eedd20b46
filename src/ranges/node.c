/* SPDX-License-Identifier: MIT */
/* The memory of all nodes, their owners, and the changes of a node's life. */
#include "ranges/node.h"

#include <errno.h>

#include "os/error.h"
#include "os/wiped.h"

enum { BATCH = 64 };

char *pd_nodes;
static struct pd_zone zone;
static PD_WIPED(owner_table, struct pd_owner *[PD_MAX_OWNERS]);

static struct pd_owner *_Atomic *owners(void)
{
    return pd_wiped(&owner_table);
}

int pd_nodes_init(void)
{
    int error = pd_zone_reserve(&zone, (size_t)PD_MAX_NODES * PD_NODE_SIZE);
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
    /* If a signal handler forked inside end_life(), the child has queued a node of its parent. */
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

struct pd_node *pd_node_take(struct pd_free_nodes *list)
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

union pd_state pd_node_make_live(struct pd_node *node)
{
    uint64_t word = atomic_load(&node->state_word);
    while (!atomic_compare_exchange_weak(&node->state_word, &word, pd_with_life(word, PD_LIVE)))
        continue;
    return (union pd_state){.word = pd_with_life(word, PD_LIVE)};
}

/* "from" has the bit of each life that may become "to". */
static inline bool end_life(struct pd_node *node, union pd_state seen, unsigned from,
                            enum pd_life to)
{
    /* Read first: once the node is dead its owner may stop waiting for it, and the id be reused. */
    struct pd_owner *const owner = atomic_load(&owners()[seen.owner]);
    union pd_state state = seen;
    do {
        if (state.generation != seen.generation || !(state.life & from))
            return false;
    } while (!atomic_compare_exchange_weak(&node->state_word, &state.word,
                                           pd_with_life(state.word, to)));
    if (!pd_is_live(state))
        return false;

    pd_test_point(PD_AT_NODE_DEAD);
    pd_owner_push(owner, node);
    return true;
}

bool pd_node_invalidate(struct pd_node *node, union pd_state seen)
{
    return end_life(node, seen, PD_INACTIVE | PD_LIVE, PD_LOST);
}

bool pd_node_retire(struct pd_node *node, union pd_state seen)
{
    return end_life(node, seen, PD_LIVE, PD_INACTIVE);
}

#ifdef PINDOWN_TEST_POINTS
static const char *check_node(const struct pd_node *node)
{
    const union pd_state state = pd_node_state(node);
    if (state.life == PD_FREE) {
        PD_INVARIANT(state.fields == 0, "a free node has nothing but its generation");
        return NULL;
    }
    PD_INVARIANT(state.life == PD_INACTIVE || state.life == PD_LIVE || state.life == PD_LOST,
                 "a node has one life");
    PD_INVARIANT(node->start < node->end, "a node's range is not empty");
    PD_INVARIANT(state.owner < PD_MAX_OWNERS && owners()[state.owner], "a node's owner exists");
    PD_INVARIANT((state.owner == PD_OWNER_MONITOR) ==
                     (!pd_is_entry(state) && state.kind != PD_KIND_WATCH),
                 "clients own the entries and watches, and the monitor owns all other nodes");
    PD_INVARIANT(!pd_is_live(state) || state.kind != PD_KIND_WATCH, "a watch is never live");
    PD_INVARIANT(!pd_is_live(state) || !pd_is_entry(state) || state.validation != PD_UNMONITORED,
                 "a live entry is monitored");
    return NULL;
}

static const char *check_queue(const struct pd_owner *owner)
{
    uint32_t length = 0;
    for (uint32_t id = owner->dead; id; id = pd_node_at(id)->link) {
        PD_INVARIANT(id < pd_node_count() && ++length < pd_node_count(), "an owner's queue ends");
        const union pd_state state = pd_node_state(pd_node_at(id));
        /* A cache frees an entry before it is queued if the hook that queues it is late. */
        PD_INVARIANT(!pd_is_live(state) && (state.owner == owner->id || state.life == PD_FREE),
                     "an owner's queue has only its own dead nodes");
    }
    return NULL;
}

const char *pd_nodes_check(void)
{
    for (uint32_t id = 0; id < pd_node_count(); id++)
        PD_CHECK(check_node(pd_node_at(id)));
    for (uint32_t id = 0; id < PD_MAX_OWNERS; id++)
        if (owners()[id])
            PD_CHECK(check_queue(owners()[id]));
    return NULL;
}
#endif
