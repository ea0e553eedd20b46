/* SPDX-License-Identifier: MIT */
/*
 * A node describes an address range. It starts a struct of one cache line, whose other members
 * belong to the node's owner. Nodes are never unmapped, and one that has been in the index is only
 * reused for the same type of struct. So any thread may read one at any time. The generation in its
 * state tells a reader whether the node still describes the same range.
 */
#ifndef PD_RANGES_NODE_H
#define PD_RANGES_NODE_H

#include "os/memory.h"
#include "ranges/state.h"

enum {
    PD_NODE_SIZE = 64, /* with its owner's members */
    PD_MAX_NODES = 1 << 23,
    PD_MAX_CLIENTS = 2000,
    PD_MAX_OWNERS = PD_MAX_CLIENTS + 2, /* 0 is nobody, and 1 the monitor itself */
    PD_OWNER_MONITOR = 1,
};

struct pd_node {
    _Atomic uint64_t state_word; /* union pd_state; only node.h and node.c touch it */
    _Atomic uintptr_t start, end;
    _Atomic uint32_t chain; /* the next node in its bucket of the index */
    uint32_t link;          /* the next in its owner's queue of dead nodes, or in a free list */
};

/* Free nodes, linked by id. Whoever has the list guards it. */
struct pd_free_nodes {
    uint32_t first;
};

/* A cache, a watcher, or the monitor itself. */
struct pd_owner {
    _Atomic uint32_t dead; /* its queue: a stack that anyone pushes onto, and that it takes whole */
    uint32_t id;
};

/* Set once, before any client exists. It is not atomic, which spares a hit two instructions. */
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

static inline union pd_state pd_node_state_explicit(const struct pd_node *node, memory_order order)
{
    return (union pd_state){.word = atomic_load_explicit(&node->state_word, order)};
}

static inline union pd_state pd_node_state(const struct pd_node *node)
{
    return pd_node_state_explicit(node, memory_order_seq_cst);
}

static inline enum pd_life pd_node_life(const struct pd_node *node)
{
    return (enum pd_life)pd_node_state(node).life;
}

static inline enum pd_kind pd_node_kind(const struct pd_node *node)
{
    return (enum pd_kind)pd_node_state(node).kind;
}

static inline bool pd_node_is_unchanged(const struct pd_node *node, union pd_state seen)
{
    return pd_node_state(node).word == seen.word;
}

/*
 * The loads acquire, paired with the stores in pd_node_begin_generation(). So if the state is the
 * same before and after this call, the span belongs to that state.
 */
static inline struct pd_span pd_node_span(const struct pd_node *node)
{
    return (struct pd_span){atomic_load_explicit(&node->start, memory_order_acquire),
                            atomic_load_explicit(&node->end, memory_order_acquire)};
}

/* FREE to INACTIVE, with the other fields as given. Only the index calls this. */
static inline void pd_node_begin_generation(struct pd_node *node, struct pd_span span,
                                            union pd_state given)
{
    const uint64_t word = pd_node_state_explicit(node, memory_order_relaxed).word | given.word |
                          (union pd_state){.life = PD_INACTIVE}.word;
    atomic_store_explicit(&node->start, span.start, memory_order_release);
    atomic_store_explicit(&node->end, span.end, memory_order_release);
    atomic_store_explicit(&node->state_word, word, memory_order_release);
}

/* INACTIVE or LOST to FREE. Only the index calls this. */
static inline void pd_node_end_generation(struct pd_node *node)
{
    const uint32_t ending = pd_node_state_explicit(node, memory_order_relaxed).generation;
    atomic_store(&node->state_word, (union pd_state){.generation = ending + 1}.word);
}

/* Sets fields that are still zero, and that only became known after the insertion. */
static inline void pd_node_annotate(struct pd_node *node, union pd_state found)
{
    atomic_fetch_or(&node->state_word, found.word);
}

/*
 * Annotates an INACTIVE node, and gives it the life that is asked for, in one step. Returns false,
 * and changes nothing, if a release has made it LOST. Ask pd_in_progress_overlaps() first.
 */
static inline bool pd_node_publish(struct pd_node *node, union pd_state found, enum pd_life life)
{
    union pd_state state = pd_node_state(node);
    if (state.life == PD_LOST && !pd_mutated(PD_MUTATION_PUBLISH_LOST))
        return false;
    return atomic_compare_exchange_strong(&node->state_word, &state.word,
                                          pd_with_life(state.word | found.word, life));
}

/* Does nothing if the state is no longer the one that was seen. */
static inline void pd_node_set_validation(struct pd_node *node, union pd_state seen,
                                          enum pd_validation validation)
{
    union pd_state changed = seen;
    changed.validation = validation;
    atomic_compare_exchange_strong(&node->state_word, &seen.word, changed.word);
}

/* Makes a node LIVE whatever has happened to it since its insertion. Returns the new state. */
union pd_state pd_node_make_live(struct pd_node *node);

/*
 * These two do nothing if the node has been removed since its state was seen. They return true if
 * they ended its LIVE, and have then queued it for its owner. They are safe in a hook. A signal
 * handler may jump out before the node is queued, so an owner never waits for that without bound.
 */
bool pd_node_invalidate(struct pd_node *node, union pd_state seen); /* to LOST */
bool pd_node_retire(struct pd_node *node, union pd_state seen);     /* from LIVE to INACTIVE */

/* The caller must keep these three from running at the same time. */
int pd_nodes_init(void);
int pd_owner_add(struct pd_owner *owner); /* chooses an id, unless the owner has one */
void pd_owner_remove(struct pd_owner *owner);

/* Queues a dead node for its owner. It is safe in a hook. */
void pd_owner_push(struct pd_owner *owner, struct pd_node *node);

/* Refills the list with new nodes if it is empty. Returns NULL when the process has no more. */
struct pd_node *pd_node_take(struct pd_free_nodes *list);

static inline void pd_node_give(struct pd_free_nodes *list, struct pd_node *node)
{
    node->link = list->first;
    list->first = pd_node_id(node);
}

/* Nodes below this id can be read. */
uint32_t pd_node_count(void);

#ifdef PINDOWN_TEST_POINTS
const char *pd_nodes_check(void);
#endif

#endif
