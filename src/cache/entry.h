/* SPDX-License-Identifier: MIT */
/* An entry is one registration. Until it is freed, it is in the index and counts for limits. */
#ifndef PD_CACHE_ENTRY_H
#define PD_CACHE_ENTRY_H

#include "cache/refs.h"
#include "ranges/ranges.h"

/*
 * What its cache is doing with an entry. Unlike the node's life, which hooks change too, this
 * changes only under the cache's lock. So a dead entry is still PD_CACHED until the next reap.
 *
 *     PINNING --> CACHED --> AWAITING_SCAN --> UNPINNING --> FREED
 *        |                        |             ^     ^
 *        |                        v             |     +--> UNPIN_FAILED, to be tried again
 *        +-------------------> AWAITING_PUT ----+
 *            not cached
 *
 * If the miss fails, its entry goes from PINNING straight to FREED.
 */
enum pd_stage {
    PD_PINNING,       /* its miss is running */
    PD_CACHED,        /* it was published, and is in the clock */
    PD_AWAITING_SCAN, /* it is dead, and the reaper is finding out whether anybody holds it */
    PD_AWAITING_PUT,  /* no get can find it, but somebody holds it */
    PD_UNPINNING,
    PD_UNPIN_FAILED,
    PD_FREED,
    PD_STAGES
};

/* Why a cached entry died, for the statistics. */
enum pd_ending { PD_INVALIDATED, PD_EVICTED, PD_MERGED, PD_ENDINGS };

struct pd_entry {
    struct pd_node node;
    struct pd_ref ref; /* the handle, and the references that are counted */
    /* The number of slots in which scans have seen it. Like ref.count, it is never reset. */
    _Atomic uint32_t in_slots;
    _Atomic bool recent;   /* it has been hit since the clock's hand last passed */
    _Atomic bool unpinned; /* by a fork handler, which leaves the rest to the next reap */
    /* The cache's lock guards the rest. */
    uint8_t stage;
    uint8_t ending : 2;
    bool budgeted : 1, charged_apart : 1; /* see charge.h */
    bool assumed_small : 1;               /* see meter.h */
    bool leading : 1;                     /* see coalesce.h */
    bool unqueued : 1;                    /* see pd_reap_unqueued() */
    uint32_t prev, next;                  /* in the list of its stage */
};
_Static_assert(sizeof(struct pd_entry) == PD_NODE_SIZE, "a hit reads one line");

static inline struct pd_entry *pd_entry_at(uint32_t id)
{
    return (struct pd_entry *)pd_node_at(id);
}

/* Hints and slots name an entry by its offset among the nodes, which spares a hit two shifts. */
static inline struct pd_entry *pd_entry_named(uint32_t name)
{
    return (struct pd_entry *)(pd_nodes + name);
}

static inline uint32_t pd_entry_name(const struct pd_entry *entry)
{
    _Static_assert((uint64_t)PD_MAX_NODES * PD_NODE_SIZE <= PD_REF_NODE, "a name fits in a slot");
    return (uint32_t)((const char *)entry - pd_nodes);
}

/* id is what the caller has read from ref->id. */
static inline struct pd_entry *pd_ref_entry(const struct pd_ref *ref, uint32_t id)
{
    if (id & PD_REF_COUNTED)
        return (struct pd_entry *)((uintptr_t)ref - offsetof(struct pd_entry, ref));
    return pd_entry_named(id & PD_REF_NODE);
}

/* NULL for NULL, for a view of pindown_ref_on(), and for a reference that a fork has wiped. */
static inline struct pd_entry *pd_entry_of(const struct pindown_ref *ref)
{
    const struct pd_ref *const own = (const struct pd_ref *)ref;
    const uint32_t id = own ? atomic_load_explicit(&own->id, memory_order_relaxed) : 0;
    return id > PD_REF_FREE ? pd_ref_entry(own, id) : NULL;
}

static inline bool pd_entry_is_live(const struct pd_entry *entry)
{
    return pd_is_live(pd_node_state(&entry->node));
}

static inline bool pd_is_on_device(const struct pd_entry *entry)
{
    return pd_node_state(&entry->node).device;
}

/* It reads first, so that hits on several threads do not keep writing to a line that they share. */
static inline void pd_mark_recent(struct pd_entry *entry)
{
    if (PD_UNLIKELY(!atomic_load_explicit(&entry->recent, memory_order_relaxed)))
        atomic_store_explicit(&entry->recent, true, memory_order_relaxed);
}

/* The load acquires, paired with the store of the scan that lowered the count. */
static inline bool pd_in_slots(const struct pd_entry *entry)
{
    return atomic_load_explicit(&entry->in_slots, memory_order_acquire);
}

/* Whether the entry has a counted reference, or had a slot at the last scan. */
static inline bool pd_looks_held(const struct pd_entry *entry)
{
    return pd_in_slots(entry) || atomic_load(&entry->ref.count);
}

static inline bool pd_is_arena(const struct pd_entry *entry)
{
    return pd_node_kind(&entry->node) == PD_KIND_ARENA;
}

/* The bytes that a range counts for against the limits: those of all the pages that it touches. */
static inline size_t pd_charge(struct pd_span span)
{
    return pd_span_len(pd_pages(span.start, pd_span_len(span)));
}

#endif
