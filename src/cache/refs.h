/* SPDX-License-Identifier: MIT */
/*
 * References. A hit's is a slot that belongs to its thread (a hazard pointer), so a hit writes
 * nothing that another thread uses. A miss's, and any for which no slot can be had, is a count in
 * the entry.
 *
 *     get                                reaper
 *     store the slot                     clear LIVE
 *     (compiler barrier)                 membarrier: a fence on every thread
 *     still LIVE?                        scan the slots
 *
 * Either the get sees the entry dead, or the reaper sees the slot. A put mirrors this: it clears
 * the slot and then looks at LIVE, so either it or the reaper sees that the entry can go.
 *
 * Slots come in blocks. A thread takes them at a cursor that goes round a ring of blocks (ring.c).
 * Reapers read only the blocks that a cursor has visited since the last scan (scan.c).
 */
#ifndef PD_CACHE_REFS_H
#define PD_CACHE_REFS_H

#include <pindown/pindown.h>

#include "monitor/node.h"

/* In pd_ref.id, which otherwise names the entry. 0 is a reference wiped by a fork. */
#define PD_REF_FREE 1U
#define PD_REF_SLOW 0x80000000U /* put must leave its fast path: to fence, or because it is... */
#define PD_REF_COUNTED                                                                             \
    0x40000000U /* ...the entry's own; the id is then that of its annex, if any */
#define PD_REF_NODE 0x3fffffffU

struct pd_ref {
    struct pindown_ref visible;
    _Atomic uint32_t id;
    union {
        /* An entry's own. Never reset: a late get may raise and lower it on a reused entry. */
        _Atomic uint32_t count;
        uint32_t scanned_id; /* a slot's: what the last scan saw; the scan's lock */
    };
};

enum { PD_SLOTS = 32 };

/* Never freed, so a reference outlives the thread that got it. */
struct pd_block {
    /* The extra one is never free, which spares a hit the test for the end of the block. */
    _Alignas(PD_LINE) struct pd_ref slots[PD_SLOTS + 1];
    struct pd_block *next; /* in its ring, or among the spares; only its thread uses it */
    /* The rest is scan.c's. */
    _Atomic uint32_t visit;
    bool occupied;
    struct pd_block *next_visited, *next_occupied;
};

/* Only the thread that has it uses it. */
struct pd_ring {
    struct pd_block *current, *spares;
    struct pd_zone *zone; /* where further blocks come from */
    unsigned calm;        /* blocks in a row that were found to have room */
};

/* Never freed: the next thread carries on with the ring and the counts. */
struct pd_thread {
    struct pd_block first;
    struct pd_ring ring;
    struct pd_thread *next;               /* of all records; set once */
    struct pd_thread *next_idle;          /* the records' lock */
    _Atomic uint64_t hits[PD_MAX_OWNERS]; /* fast ones; relaxed, since only this thread stores */
};

/* One variable, so that a hit looks up one offset in the thread's storage. */
struct pd_self {
    /* Never NULL. Before the first hit, and after a fork, neither it nor the next slot is free. */
    struct pd_ref *cursor;
    struct pd_thread *thread;
};
extern _Thread_local struct pd_self pd_self PD_FAST_TLS;

/* False for NULL, and for a record wiped by a fork. */
static inline bool pd_thread_is_real(const struct pd_thread *thread)
{
    return thread && thread->ring.current;
}

/* Acquire, paired with a put on another thread, which has then finished with the handle. */
static inline bool pd_slot_is_free(const struct pd_ref *slot)
{
    return atomic_load_explicit(&slot->id, memory_order_acquire) == PD_REF_FREE;
}

/* threads.c */
/* Before the monitor starts its thread, which makes registering for membarrier slow. */
void pd_threads_choose_barrier(void);
/* Under the monitor's setup lock. */
int pd_threads_init(void);
/* This thread's record; NULL if there is no room for one. */
struct pd_thread *pd_thread_self(void);
uint64_t pd_threads_hits(uint32_t owner);
/* No other thread can be in a get that has missed a kill made before this. One may be in a put. */
bool pd_threads_alone(void);
/* The reaper's half of the protocol above. */
void pd_threads_barrier(void);

/* ring.c */
void pd_ring_init(struct pd_ring *ring, struct pd_block *first, struct pd_zone *zone);
/* Moves the cursor to a free slot, and returns that. NULL if there is no room for another. */
struct pd_ref *pd_ring_advance(struct pd_ring *ring, struct pd_ref **cursor);

/* scan.c */
/* Under the monitor's setup lock. */
int pd_scan_init(void);
/* A thread takes slots in a block only between these two, which take no lock. */
void pd_block_enter(struct pd_block *block);
void pd_block_leave(struct pd_block *block);
/* Counts each taken slot in its entry's in_slots. Some that have been put since may stay counted.
 */
void pd_scan_gets(void);
/* Takes those out, at a cost that grows with the slots in use. */
void pd_scan_puts(void);
/* Does both for one slot. */
void pd_scan_slot(struct pd_ref *slot);

#endif
