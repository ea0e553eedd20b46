/* SPDX-License-Identifier: MIT */
/*
 * A node is a range that somebody wants to hear about: a cache's entry, a watch, a mapping that is
 * known, or a range that is under our userfaultfd. Nodes are never unmapped and never change their
 * kind of owner, so any thread may read one at any time; the generation in its state tells whether
 * it is still the same.
 */
#ifndef PD_MONITOR_NODE_H
#define PD_MONITOR_NODE_H

#include "os/memory.h"

/* Bits of a node's state. Only LIVE and LOST change once a node is published. */
enum {
    PD_NODE_ACCESS = 0xf,
    PD_NODE_INDEXED = 1 << 4,
    PD_NODE_LIVE = 1 << 5,     /* may be used; whoever clears this queues the node for its owner */
    PD_NODE_LOST = 1 << 6,     /* pages were released */
    PD_NODE_HEARS = 1 << 7,    /* hooks and events apply to it */
    PD_NODE_EVENTS = 1 << 8,   /* its pages are under our userfaultfd */
    PD_NODE_COVERED = 1 << 9,  /* without LOST, its pages are known to be in place */
    PD_NODE_OPT_IN = 1 << 10,  /* only for those who asked for shared or file memory */
    PD_NODE_ALIASED = 1 << 11, /* its pages can be mapped elsewhere too */
    PD_NODE_VERIFY = 1 << 12,  /* events miss this memory: compare the mapping on each use */
    PD_NODE_DEVICE = 1 << 13,  /* not the host's memory: compare the allocation on each use */
    PD_NODE_MAPPING = 1 << 14,
    PD_NODE_WATCH = 1 << 15,
    PD_NODE_FORK_MOVES = 1 << 16,
    PD_NODE_WATCHED_RANGE = 1 << 19, /* see watched.h */
    PD_NODE_OWNER_SHIFT = 20,
};
#define PD_NODE_OWNER ((uint64_t)0xfff << PD_NODE_OWNER_SHIFT)
#define PD_NODE_GENERATION ((uint64_t)1 << 32)

enum {
    PD_NODE_SIZE = 64, /* with its owner's fields: one cache line */
    PD_MAX_NODES = 1 << 23,
    PD_MAX_CLIENTS = 2000,
    PD_MAX_OWNERS = PD_MAX_CLIENTS + 2, /* 0 is nobody, and 1 the monitor itself */
    PD_OWNER_MONITOR = 1,
};

struct pd_node {
    _Atomic uint64_t state;
    _Atomic uintptr_t start, end;
    _Atomic uint32_t chain; /* in the index */
    uint32_t link;          /* in its owner's queue of dead nodes, or a list of free ones */
};

/* Nodes by id, linked through "link". Its owner guards it. */
struct pd_node_list {
    uint32_t first;
};

struct pd_owner {
    _Atomic uint32_t dead; /* a stack that anyone pushes onto, and the owner takes whole */
    uint32_t id;
};

/* Set once, before any client exists. Not atomic, which spares a hit two instructions. */
extern char *pd_nodes __attribute__((visibility("hidden")));

/* Ids 0 and 1 name nodes that are never used. */
static inline struct pd_node *pd_node_at(uint32_t id)
{
    return (struct pd_node *)(pd_nodes + (size_t)id * PD_NODE_SIZE);
}

static inline uint32_t pd_node_id(const struct pd_node *node)
{
    return (uint32_t)(((uintptr_t)node - (uintptr_t)pd_node_at(0)) / PD_NODE_SIZE);
}

/* Acquire, paired with pd_index_insert(): a state that is read again unchanged vouches for this. */
static inline struct pd_span pd_node_span(const struct pd_node *node)
{
    return (struct pd_span){atomic_load_explicit(&node->start, memory_order_acquire),
                            atomic_load_explicit(&node->end, memory_order_acquire)};
}

static inline uint32_t pd_state_owner(uint64_t state)
{
    return (uint32_t)((state & PD_NODE_OWNER) >> PD_NODE_OWNER_SHIFT);
}

static inline uint64_t pd_owner_bits(const struct pd_owner *owner)
{
    return (uint64_t)owner->id << PD_NODE_OWNER_SHIFT;
}

static inline bool pd_same_generation(uint64_t a, uint64_t b)
{
    return (a ^ b) < PD_NODE_GENERATION;
}

static inline void pd_node_give(struct pd_node_list *list, struct pd_node *node)
{
    node->link = list->first;
    list->first = pd_node_id(node);
}

/* Callers serialise these three. */
int pd_nodes_init(void);
int pd_owner_add(struct pd_owner *owner); /* keeps an id that is set */
void pd_owner_remove(struct pd_owner *owner);

/* Queues a dead node for its owner. Safe in a hook. */
void pd_owner_push(struct pd_owner *owner, struct pd_node *node);

/* Refills an empty list from the zone. NULL when that is used up. */
struct pd_node *pd_node_take(struct pd_node_list *list);
/* Nodes below this id can be read. */
uint32_t pd_node_count(void);
/*
 * Clears LIVE and sets extra, if the node still has the generation of seen, and then queues it.
 * Safe in a hook. A signal handler may jump out in between, so no owner waits for the node without
 * bound.
 */
bool pd_node_kill(struct pd_node *node, uint64_t seen, uint64_t extra);

#endif
