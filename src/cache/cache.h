/* SPDX-License-Identifier: MIT */
/*
 * A cache is one mapping in three parts: its settings, which survive a fork; its state, which does
 * not; and the hints. Their fixed distances spare a hit two loads.
 *
 * An entry is PINNING while its miss runs, and then in the CLOCK if it was published. Once dead it
 * is in LIMBO until a scan has found its holders, and PARKED while it has any; then it is
 * UNPINNING, and FAILED if that did not work. It stays in the index, and counts against the limits,
 * to the end.
 */
#ifndef PD_CACHE_CACHE_H
#define PD_CACHE_CACHE_H

#include "cache/refs.h"
#include "monitor/client.h"
#include "monitor/index.h"
#include "os/error.h"

enum {
    PD_REMOTE = PINDOWN_REMOTE_READ | PINDOWN_REMOTE_WRITE | PINDOWN_REMOTE_ATOMIC,
    PD_ACCESSES = 16,
    PD_STRIPES = 32,
};

enum pd_place {
    PD_PINNING,
    PD_CLOCK,
    PD_LIMBO,
    PD_PARKED,
    PD_UNPINNING,
    PD_FAILED,
    PD_FREED,
    PD_PLACES
};
enum pd_ending { PD_INVALIDATED, PD_EVICTED, PD_MERGED, PD_ENDINGS };

struct pd_entry {
    struct pd_node node;
    struct pd_ref ref;
    /* The slots in which scans have seen it. Never reset, for the reason that the count is not. */
    _Atomic uint32_t in_slots;
    _Atomic bool recent;
    /* The cache's lock guards the rest. */
    uint8_t place, ending;
    bool budgeted : 1; /* charged to the share of RLIMIT_MEMLOCK */
    bool awaited : 1;  /* see pd_reap_unqueued() */
    uint32_t prev, next;
};
_Static_assert(sizeof(struct pd_entry) == PD_NODE_SIZE, "a hit reads one line");

/* What few entries need, in nodes of its own: an annex, a waiter, or the tie between the two. */
struct pd_note {
    struct pd_node node;
    uint64_t identity;           /* annex: of the mapping or the device allocation */
    void (*unpinned)(void *ctx); /* waiter */
    void *ctx;                   /* waiter */
    uint32_t next;  /* annex, tie: the entry's next tie; waiter: the next that is due */
    uint32_t value; /* tie: its waiter; waiter: the ties that are left */
};
_Static_assert(sizeof(struct pd_note) <= PD_NODE_SIZE, "a note is one node");

struct pindown_cache {
    struct pindown_backend backend;
    void *ctx;
    struct pindown_options options; /* with the environment and the device's limits applied */
    size_t budget;                  /* for the cached pins of all such caches; SIZE_MAX: none */
    uint8_t granted[PD_ACCESSES];   /* the access that a request really gets */
};

/* An entry serves a request if its state & mask is wanted. */
struct pd_match {
    uint32_t mask, wanted;
};

struct pd_live {
    struct pd_match fast[2 * PD_ACCESSES]; /* without PINDOWN_REQUEST_SHARED, then with it */
    /* Gets with an access value below these can be fast: all of them, or none. */
    uint32_t fast_at_once, fast_once_identified;
    _Atomic uint32_t hint_levels; /* bit n: there have been coarse hints of level n */
    struct pd_client client;

    _Alignas(PD_LINE) struct pd_lock lock; /* guards all below that is not atomic */
    uint32_t lists[PD_PLACES];             /* rings of entries; the clock's starts at its hand */
    uint32_t sweep;                        /* the next entry to check against identify() */
    size_t population[PD_PLACES];
    size_t awaited;              /* entries with that flag */
    _Atomic size_t merge_credit; /* bytes beyond what was asked; written under the lock */
    struct pd_node_list free_entries, free_notes;
    struct pindown_stats stats;
    uint64_t endings[PD_ENDINGS];
    uint64_t hits_before; /* fast ones, by earlier caches with this owner id */
    _Atomic size_t budget_used;
    _Atomic uint32_t warned, warned_setbacks; /* a bit for each cause: see warn.h */
    struct {
        _Alignas(PD_LINE) _Atomic uint64_t count; /* relaxed: it orders nothing */
    } slow_hits[PD_STRIPES];                      /* by thread, so that few share a line */
};

/* See hints.h. */
enum { PD_COARSE_HINTS = 1 << 18, PD_FINE_HINTS = 1 << 22 };

struct pd_layout {
    struct pindown_cache settings;
    char to_next_page[PD_MAX_PAGE - sizeof(struct pindown_cache)];
    struct pd_live live;
    _Atomic uint32_t coarse_hints[PD_COARSE_HINTS];
    _Atomic uint32_t fine_hints[PD_FINE_HINTS];
};
#define PD_CACHE_SIZE sizeof(struct pd_layout)

static inline struct pd_layout *pd_layout(const struct pindown_cache *cache)
{
    return (struct pd_layout *)cache;
}

static inline struct pd_live *pd_live(const struct pindown_cache *cache)
{
    return &pd_layout(cache)->live;
}

/* Relaxed: a level that is missed only makes a hit slow. */
static inline uint32_t pd_hint_levels(const struct pd_live *live)
{
    return atomic_load_explicit(&live->hint_levels, memory_order_relaxed);
}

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

static inline struct pd_note *pd_annex(const struct pd_entry *entry)
{
    const uint32_t id = atomic_load_explicit(&entry->ref.id, memory_order_relaxed) & PD_REF_NODE;
    return id ? (struct pd_note *)pd_node_at(id) : NULL;
}

static inline struct pd_entry *pd_ref_entry(const struct pd_ref *ref, uint32_t id)
{
    if (id & PD_REF_COUNTED)
        return (struct pd_entry *)((uintptr_t)ref - offsetof(struct pd_entry, ref));
    return pd_entry_named(id & PD_REF_NODE);
}

static inline void pd_mark_recent(struct pd_entry *entry)
{
    if (PD_UNLIKELY(!atomic_load_explicit(&entry->recent, memory_order_relaxed)))
        atomic_store_explicit(&entry->recent, true, memory_order_relaxed);
}

/* Devices demand it of memory that a peer can change. */
static inline unsigned pd_with_local_write(unsigned access)
{
    return access & (PINDOWN_REMOTE_WRITE | PINDOWN_REMOTE_ATOMIC) ? access | PINDOWN_LOCAL_WRITE
                                                                   : access;
}

/* Acquire, paired with the scan that lowered it. */
static inline bool pd_in_slots(const struct pd_entry *entry)
{
    return atomic_load_explicit(&entry->in_slots, memory_order_acquire);
}

/* As of the last scan. */
static inline bool pd_looks_held(const struct pd_entry *entry)
{
    return pd_in_slots(entry) || atomic_load(&entry->ref.count);
}

/* What the limits count. */
static inline size_t pd_charge(struct pd_span span)
{
    return pd_span_len(pd_pages(span.start, pd_span_len(span)));
}

static inline bool pd_owns(const struct pd_live *live, uint64_t state)
{
    return pd_state_owner(state) == live->client.owner.id;
}

/* Remote rights must be the same; local write must be there if it is asked for. */
static inline struct pd_match pd_match_for(const struct pd_live *live, unsigned granted)
{
    return (struct pd_match){(uint32_t)PD_NODE_OWNER | PD_NODE_LIVE | PD_NODE_DEVICE |
                                 PD_NODE_OPT_IN | PD_REMOTE | (granted & PINDOWN_LOCAL_WRITE),
                             (uint32_t)pd_owner_bits(&live->client.owner) | PD_NODE_LIVE | granted};
}

/* A get, once it has been checked. */
struct pd_query {
    struct pd_span bytes;
    unsigned access, granted, flags;
    struct pindown_allocation allocation; /* with PINDOWN_REQUEST_DEVICE */
    enum pd_sync sync;
};

/* What identify() said. */
struct pd_answer {
    int error;
    unsigned messages; /* pd_error_serial() before the call */
    struct pindown_allocation allocation;
};

static inline void pd_ask(const struct pindown_cache *cache, const void *addr,
                          struct pd_answer *answer)
{
    *answer = (struct pd_answer){.messages = pd_error_serial()};
    answer->error = cache->options.identify(cache->options.ctx, addr, &answer->allocation);
}

/* open.c */
/* In a forked child, attaches the cache anew. */
int pd_revive(struct pindown_cache *cache);

/* caches.c: the open caches, by owner id. */
int pd_caches_add(struct pindown_cache *cache);
void pd_caches_remove(struct pindown_cache *cache);
/* Keeps the cache from being freed until pd_caches_leave(). NULL if there is none. */
struct pindown_cache *pd_caches_enter(uint32_t owner);
void pd_caches_leave(uint32_t owner);
uint32_t pd_caches_end(void); /* above every id that is in use */
/* Refills the cache's empty lists of free nodes from what closed caches left. Under its lock. */
void pd_caches_take_spares(struct pd_live *live);
_Atomic size_t *pd_budget_used(void);

/* entries.c: under the cache's lock. */
struct pd_entry *pd_entry_new(struct pd_live *live);
/* Returns the waiters that are now due, in front of those in due. */
uint32_t pd_entry_free(struct pd_live *live, struct pd_entry *entry, uint32_t due);
void pd_entry_move(struct pd_live *live, struct pd_entry *entry, enum pd_place place);
/* Kills a live entry that has not lost its pages. */
bool pd_entry_retire(struct pd_entry *entry, uint64_t state, enum pd_ending ending);
struct pd_note *pd_note_new(struct pd_live *live);
struct pd_note *pd_annex_make(struct pd_live *live, struct pd_entry *entry);

/* invalidate.c */
uint32_t pd_annex_free(struct pd_live *live, struct pd_note *annex, uint32_t due); /* locked */
void pd_notify(struct pd_live *live, uint32_t due);                                /* unlocked */

/* reap.c: with no lock held. */
enum pd_retry { PD_RETRY_ONE, PD_RETRY_ALL, PD_RETRY_NONE };
/* Unpins what is dead and idle. Returns the first error of the backend. */
int pd_reap(struct pindown_cache *cache, enum pd_retry retry);
/*
 * The same for entries that a hook has killed and has yet to queue. It may never do so, if a signal
 * handler has jumped out of it. Until it has, they are "awaited", and their nodes are not reused.
 */
int pd_reap_unqueued(struct pindown_cache *cache);
/*
 * Where membarrier has come to be refused, the put of a slot from before then can miss that its
 * entry is dead. This unpins such entries.
 */
void pd_settle_parked(struct pindown_cache *cache);
/* The last reference to an entry that is not live may have gone. */
void pd_settle(struct pd_entry *entry);
/* The same, for a reference that was in this slot. */
void pd_settle_slot(struct pd_ref *slot, struct pd_entry *entry);
bool pd_inside_unpin(void);

/* evict.c: with no lock held. */
struct pd_shortage {
    size_t bytes;
    uint64_t unpins; /* the count when the shortage was found */
    unsigned round;
};
/* False if nothing has gone since the shortage was found, and nothing can. */
bool pd_make_room(struct pindown_cache *cache, struct pd_shortage *shortage);
/* The same for what the caches of a process share: it also evicts from the others. */
bool pd_make_shared_room(struct pindown_cache *cache, struct pd_shortage *shortage, bool fairly);
/* All that nobody holds. Returns the first error of the backend. */
int pd_unpin_idle(struct pindown_cache *cache);

/* put.c */
void pd_put_counted(struct pd_entry *entry);

/* lookup.c */
/* The slow half of a get. answer is NULL unless identify() has been asked already. */
int pd_get(struct pindown_cache *cache, const struct pindown_request *req,
           const struct pd_answer *answer, struct pindown_ref **ref);

/* miss.c */
int pd_miss(struct pindown_cache *cache, const struct pd_query *query, struct pindown_ref **ref);

/* device.c: with no lock held. */
/* Asks, if there is no answer yet, and makes a query for device memory say so. */
int pd_identify(const struct pindown_cache *cache, const struct pd_answer *answer,
                struct pd_query *query);
bool pd_same_allocation(const struct pindown_cache *cache, uintptr_t addr, uint64_t id);
/* Checks a few entries, so that those of freed allocations do not pile up. */
void pd_sweep_allocations(struct pindown_cache *cache);

/* fork.c */
int pd_invalidate_at_fork(void);

/* log.c: with no lock held. */
void pd_log_message(const struct pindown_options *options, enum pindown_log_level level,
                    const char *format, ...) __attribute__((format(printf, 3, 4)));
#define pd_log(options, level, ...)                                                                \
    ((options)->log_level >= (level) ? pd_log_message(options, level, __VA_ARGS__) : (void)0)

#endif
