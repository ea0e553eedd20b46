/* SPDX-License-Identifier: MIT */
/* Each thread that has had a hit has a record, with its slots and its counts of hits. */
#ifndef PD_CACHE_THREADS_H
#define PD_CACHE_THREADS_H

#include "cache/ring.h"
#include "ranges/ranges.h"

/* A record is never freed. When its thread ends, a later one carries on with it. */
struct pd_thread {
    struct pd_block first;
    struct pd_ring ring;
    struct pd_thread *next;      /* in the list of all records; set once */
    struct pd_thread *next_idle; /* the lock of the records guards it */
    /* Its row on the board: fast hits, by owner id. Relaxed, since only this thread stores them. */
    _Atomic uint64_t *hits;
};

/* One variable, so that a hit looks up one offset in the thread's storage. */
struct pd_self {
    /* Never NULL. Before the first hit, and after a fork, neither it nor the next slot is free. */
    struct pd_ref *cursor;
    struct pd_thread *thread;
    _Atomic uint64_t *hits; /* those of the record, to spare a hit one load */
};
extern _Thread_local struct pd_self pd_self PD_FAST_TLS;

/* False for NULL, and for a record that a fork has wiped. */
static inline bool pd_thread_is_usable(const struct pd_thread *thread)
{
    return thread && thread->ring.current;
}

/* Call it before the monitor starts its thread, which makes registering for membarrier() slow. */
void pd_threads_choose_barrier(void);
/* Call it under the monitor's setup lock. */
int pd_threads_init(void);

struct pd_thread *pd_thread_make_record(void);

/* This thread's record, or NULL if there is no room for one. */
static inline struct pd_thread *pd_thread_self(void)
{
    return pd_thread_is_usable(pd_self.thread) ? pd_self.thread : pd_thread_make_record();
}

/* A number that is not 0, and that no other thread of the process has, or will have. */
uint64_t pd_thread_serial(void);
/* The first of all records, in use or not. */
const struct pd_thread *pd_threads_all(void);
uint64_t pd_threads_hits(uint32_t owner);

/* Whether no other thread has a record. Then no other can be taking a slot, only putting one. */
bool pd_threads_alone(void);
/* The reaper's fence on every thread: see refs.h. */
void pd_threads_barrier(void);

#endif
