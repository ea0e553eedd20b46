/* SPDX-License-Identifier: MIT */
/*
 * The layout of a cache. It is one mapping in three parts: the settings, which survive a fork; the
 * contents, which a fork wipes; and the hints, likewise. Their fixed offsets spare a hit two loads.
 */
#ifndef PD_CACHE_CACHE_H
#define PD_CACHE_CACHE_H

#include <pindown/adapter.h>

#include "cache/entry.h"
#include "monitor/monitor.h"
#include "os/board.h"
#include "os/lock.h"

enum {
    PD_REMOTE_WRITES = PINDOWN_REMOTE_WRITE | PINDOWN_REMOTE_ATOMIC,
    PD_REMOTE = PINDOWN_REMOTE_READ | PD_REMOTE_WRITES,
    PD_ACCESSES = 16, /* the combinations of enum pindown_access bits */
};

/* A device or protection domain. */
struct pd_domain {
    int (*pin)(void *ctx, const struct pindown_request *req, void **handle);
    int (*unpin)(void *ctx, void *handle);
    void (*release)(void *ctx);
    void *ctx;
};

struct pd_adapter {
    struct pindown_adapter calls; /* all NULL for the identify of the options */
    void *ctx;
};

/* Each device of each kind of memory has an account of what is pinned. The host's is 0. */
enum {
    PD_MEMORY_KINDS = PINDOWN_MEMORY_LEVEL_ZERO + 1,
    PD_ACCOUNTS = PD_MEMORY_KINDS * PINDOWN_MAX_DEVICES
};

static inline uint32_t pd_account_of(const struct pindown_memory *memory)
{
    return memory->kind * PINDOWN_MAX_DEVICES + memory->device;
}

struct pindown_cache {
    struct pindown_backend backend; /* what holds for all domains, with the first one's pin */
    struct pindown_options options; /* with the environment and the device's limits applied */
    bool budgeted; /* it has no limit of its own for the host's memory: see budget.h */
    uint8_t granted[PD_ACCESSES]; /* the rights that a request really gets, by those it asks for */
    unsigned domain_count;        /* with more than one, an entry's handle is a struct pd_handles */
    struct pd_domain domains[PINDOWN_MAX_DOMAINS];
    unsigned adapter_count;
    struct pd_adapter adapters[1 + PINDOWN_MAX_ADAPTERS]; /* the options' identify comes first */
    /* See show.h. It is not wiped, since a get goes on in the child if a signal handler forks. */
    struct pd_board_cache *record;
};

/* What an ordinary entry must be to serve a get, and what an arena must be. */
struct pd_wanted {
    struct pd_match entry, arena;
};

enum { PD_REQUEST_FOR_PEER = 16 }; /* a flag of our own, for pindown_get_for_peer() */

/* The request flags that change that. They and the access give the place in pd_contents.fast. */
enum { PD_MATCHED_FLAGS = PINDOWN_REQUEST_SHARED | PD_REQUEST_FOR_PEER };
#define PD_FAST_INDEX(access, flags) (((flags)&PD_MATCHED_FLAGS) * 4 + (access))

enum { PD_GHOSTS = 1024, PD_TRIALS = 1024 };

/* See clock.c. */
struct pd_clock {
    uint32_t evictions;
    uint32_t trials_begun, trials_ended, verdicts;
    unsigned evidence;  /* for a loop: misses that met a ghost, less those that did not */
    size_t device_turn; /* lets the two hands go round equally fast */
    unsigned sampling;  /* one entry in two to this power leaves a ghost */
    bool crowded;       /* the last entry at the hand was in use */
    struct pd_ghost {
        uint32_t tag, eviction;
    } ghosts[PD_GHOSTS];
    struct pd_trial {
        uint32_t id, generation;
    } trials[PD_TRIALS];
};

struct pd_contents {
    struct pd_wanted fast[PD_FAST_INDEX(PD_ACCESSES, PD_MATCHED_FLAGS)]; /* for a fast hit */
    /*
     * A get can be fast if its access is below one of these, each of which is PD_ACCESSES or 0. So
     * one comparison checks both the argument and the cache's mode.
     */
    uint32_t fast_at_once, fast_with_adapters;
    bool fast_on_host;              /* in a cache with adapters, where fast_at_once is 0 */
    atomic_bool has_coarsest_hints; /* see device_hints.h */
    _Atomic uint32_t hint_levels;   /* bit n: there have been coarse hints of level n */
    struct pd_client client;
    _Atomic uint32_t shown_alerts; /* see show.h; it is written under the lock */
    struct pd_wanted on_device[PD_FAST_INDEX(PD_ACCESSES, PD_MATCHED_FLAGS)]; /* as "fast" */

    /* This lock guards all below that is not atomic. It is never held during a callback. */
    _Alignas(PD_LINE) struct pd_lock lock;
    uint32_t lists[PD_STAGES]; /* circular; that of PD_CACHED starts at the clock's hand */
    uint32_t device_list;  /* cached entries of a device's memory are here, with their own hand */
    size_t device_entries; /* those, of population[PD_CACHED] */
    uint32_t sweep, sweep_piece; /* the next of those, and of its pieces: see sweep.h */
    _Atomic int64_t swept_at;    /* relaxed: it orders nothing */
    size_t population[PD_STAGES];
    size_t unqueued;             /* the entries with pd_entry.unqueued set */
    _Atomic size_t merge_credit; /* see plan.c; it is written under the lock */
    struct pd_free_nodes free_entries, free_records;
    struct pindown_stats stats;
    uint64_t endings[PD_ENDINGS];
    uint64_t hits_before;             /* the fast hits of earlier caches that had this owner id */
    _Atomic size_t budget_used;       /* this cache's part; it is written under the lock */
    _Atomic size_t futile_evictions;  /* see shared_room.c */
    uint64_t freeable_round;          /* see freeable.h */
    uint64_t last_resort_failed_at;   /* see pin.c */
    int64_t meter_credit, meter_time; /* see meter.c */
    bool has_assumed_small;           /* some entry may have pd_entry.assumed_small */
    _Atomic uint64_t last_pinner;     /* pd_thread_serial() of the last pin; relaxed */
    uint32_t leaders, followers;      /* see coalesce.h */
    _Atomic uint32_t publications, leads_ended; /* they are written under the lock */
    _Atomic uint64_t warned, warned_problems;   /* a bit for each cause: see warn.h */
    uint64_t serial;                            /* for its record on the board; set once */
    struct pd_clock clock;
    /* See handles.h. */
    _Atomic uint64_t domain_pins, domain_unpins, domain_bytes;
    struct pd_handles *_Atomic orphans;
    /* See arenas.h. The counts are written under the lock. */
    _Atomic size_t arena_count, arenas_in_pieces;
    uint64_t arena_unpins;
    struct pindown_arena *arenas[PINDOWN_MAX_ARENAS]; /* in order of address */
    size_t device_bytes[PD_ACCOUNTS];                 /* see limits.h */
    struct pd_board_cache unshown;                    /* its record, if the board is full */
};

/* See hints.h and device_hints.h. */
enum { PD_COARSE_HINTS = 1 << 18, PD_FINE_HINTS = 1 << 22, PD_DEVICE_HINTS = 1 << 20 };

struct pd_layout {
    struct pindown_cache settings;
    char to_next_page[PD_MAX_PAGE - sizeof(struct pindown_cache)];
    struct pd_contents contents;
    _Atomic uint32_t coarse_hints[PD_COARSE_HINTS];
    _Atomic uint32_t fine_hints[PD_FINE_HINTS];
    _Atomic uint32_t device_hints[PD_DEVICE_HINTS];
};

static inline struct pd_contents *pd_contents(const struct pindown_cache *cache)
{
    return &((struct pd_layout *)cache)->contents;
}

static inline bool pd_owns(const struct pd_contents *contents, union pd_state state)
{
    return state.owner == contents->client.owner.id;
}

static inline struct pd_match pd_owned_by(const struct pd_contents *contents)
{
    return PD_WHERE(owner, contents->client.owner.id);
}

/* Whether some entries have been invalidated or evicted, and wait for pd_reap(). */
static inline bool pd_has_dead(const struct pd_contents *contents)
{
    return atomic_load(&contents->client.owner.dead);
}

#endif
