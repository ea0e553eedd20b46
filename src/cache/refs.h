/* SPDX-License-Identifier: MIT */
/*
 * References. Normally one is a slot in the record of the thread that got it (a hazard pointer), so
 * a hit writes nothing that another thread reads. With the slots full it is a count in the entry.
 *
 *     get                                reaper
 *     store the slot                     clear LIVE
 *     (compiler barrier)                 membarrier: a fence on every thread
 *     still LIVE?                        scan the slots
 *
 * Either the get sees the entry dead, or the reaper sees the slot. A put mirrors this: it clears
 * the slot and then looks at LIVE, so either it or the reaper sees that the entry can go.
 */
#ifndef PD_CACHE_REFS_H
#define PD_CACHE_REFS_H

#include <pindown/pindown.h>

#include "monitor/node.h"

/* In pd_ref.id, which otherwise is the entry's node. 0 is a reference wiped by a fork. */
#define PD_REF_FREE 1U
#define PD_REF_SLOW 0x80000000U /* put must leave its fast path: to fence, or because it is... */
#define PD_REF_COUNTED                                                                             \
    0x40000000U /* ...the entry's own; the id is then that of its annex, if any */
#define PD_REF_NODE 0x3fffffffU

struct pd_ref {
    struct pindown_ref visible;
    _Atomic uint32_t id;
    _Atomic uint32_t count; /* never reset: a late get may raise and lower it on a reused entry */
};

enum { PD_SLOTS = 15 };

/* Never freed: slots outlive their thread, and the next thread carries the counts on. */
struct pd_thread {
    _Alignas(PD_LINE) struct pd_ref slots[PD_SLOTS];
    struct pd_thread *next;      /* of all records; set once */
    struct pd_thread *next_idle; /* the records' lock */
    _Atomic uint64_t hits[PD_MAX_OWNERS];
};

/* False for the stand-in of a thread that has no record, and for a record wiped by a fork. */
static inline bool pd_thread_is_real(const struct pd_thread *thread)
{
    return atomic_load_explicit(&thread->slots[0].id, memory_order_relaxed) != 0;
}

/* Acquire, paired with a put on another thread, which has then finished with the handle. */
static inline bool pd_slot_is_free(const struct pd_ref *slot)
{
    return atomic_load_explicit(&slot->id, memory_order_acquire) == PD_REF_FREE;
}

static inline struct pd_ref *pd_free_slot(struct pd_thread *self)
{
    for (size_t i = 0; i < PD_SLOTS; i++)
        if (pd_slot_is_free(&self->slots[i]))
            return &self->slots[i];
    return NULL;
}

/* Never NULL. Before the first get, and after a fork, it has no free slot. */
extern _Thread_local struct pd_thread *pd_self PD_FAST_TLS;

/* Before the monitor starts its thread, which makes registering for membarrier slow. */
void pd_threads_choose_barrier(void);
/* Under the monitor's setup lock. */
int pd_threads_init(void);
/* This thread's record; NULL if there is no room for one. */
struct pd_thread *pd_thread_self(void);
uint64_t pd_threads_hits(uint32_t owner);
/* Calls mark for the node in every slot that is taken. */
void pd_threads_scan(void (*mark)(void *ctx, uint32_t node), void *ctx);
/* No other thread can be in a get that has missed a kill made before this. One may be in a put. */
bool pd_threads_alone(void);
/* The reaper's half of the protocol above. */
void pd_threads_barrier(void);

#endif
