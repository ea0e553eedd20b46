/* SPDX-License-Identifier: MIT */
/*
 * What the parts of the monitor share. It is zero in a forked child, where hooks therefore do
 * nothing until the child opens or uses a cache. Atomics are sequentially consistent unless they
 * say otherwise.
 *
 * Locks, outermost first: setup; a cache's lock, or watches, or mappings; a stripe of the index.
 * Hooks and the event thread wait for none.
 */
#ifndef PD_MONITOR_STATE_H
#define PD_MONITOR_STATE_H

#include <pthread.h>

#include "monitor/node.h"
#include "os/lock.h"

enum { PD_FLIGHT_SLOTS = 64 };
/* Rounds of pd_back_off(), about a second, after which a hook is taken to have been jumped out of.
 */
enum { PD_HOOK_PATIENCE = 10000 };

/* Any bit sends every get off its fast path. */
enum {
    PD_ALERT_DRAINING = 1,        /* the event thread may have read what it has not applied */
    PD_ALERT_HOOKS_DOUBTED = 2,   /* someone has touched libc's code since the last self-test */
    PD_ALERT_HOOKS_LEAK = 4,      /* brk or the allocator gets past the hooks */
    PD_ALERT_HOOKS_BROKEN = 8,    /* a call that must be hooked is not */
    PD_ALERT_EVENTS_LOST = 16,    /* the event thread can no longer read */
    PD_ALERT_HOOKS_ON_TRIAL = 32, /* the self-test is being repeated */
    PD_ALERT_FENCE = 64,          /* membarrier is refused, so references fence */
};

struct pd_alert_line {
    _Alignas(PD_LINE) _Atomic uint32_t bits;
    /* The start of munmap(), which any rival overwrites, and its bytes at the last self-test. */
    _Atomic uint32_t canary_value;
    const void *_Atomic canary;
};
/* Outside the state, to spare a hit one load; a child's first client clears it. */
extern struct pd_alert_line pd_alert __attribute__((visibility("hidden")));

/* Not zero if munmap() has been patched since the self-test. */
static inline uint32_t pd_canary_change(void)
{
    uint32_t code;
    __builtin_memcpy(&code, atomic_load_explicit(&pd_alert.canary, memory_order_relaxed),
                     sizeof code);
    return code ^ atomic_load_explicit(&pd_alert.canary_value, memory_order_relaxed);
}

struct pd_state {
    struct pd_lock setup;
    bool ready;                    /* setup */
    unsigned clients, event_users; /* setup */
    pthread_t event_thread;        /* setup */
    char *event_memory;            /* setup */

    _Atomic bool listening;      /* hooks have somebody to tell */
    _Atomic bool aliased;        /* there has been a node with PD_NODE_ALIASED */
    _Atomic bool repairing;      /* we are writing to libc's code, so others must wait */
    _Atomic bool watching;       /* false while the watches are being taken off for good */
    _Atomic int maps_fd;         /* 0: none */
    _Atomic int event_fd;        /* 0: none */
    _Atomic long trial_thread;   /* hooks note this thread's calls in trial_seen */
    _Atomic uint32_t trial_seen; /* pd_call_bit() of each */

    _Alignas(PD_LINE) _Atomic uint32_t drains; /* odd while draining; a futex */
    _Atomic uint32_t drain_waiters;
    _Atomic uint32_t event_thread_ready; /* a futex */
    _Atomic uint64_t event_fd_users;     /* hooks that have read event_fd */
    _Atomic uint32_t event_fd_guests;    /* adds of watches that have read it, and use no events */
    _Atomic uint32_t remaps;             /* events that moved a watch */
    _Atomic uint32_t lazy_frees_begun, lazy_frees_ended;
    _Atomic uintptr_t bell_rung; /* an event at this address ends the thread */
    _Atomic bool probe_proved;

    _Alignas(PD_LINE) _Atomic uint64_t flight_taken; /* bit i: flights[i] */
    _Atomic uint32_t flight_everywhere;
    struct {
        _Atomic uintptr_t start, end;
    } flights[PD_FLIGHT_SLOTS];

    _Alignas(PD_LINE) struct pd_owner own_nodes;
    _Atomic uint64_t free_own_nodes;
    _Atomic uint32_t newest_own_node;
    /* See watched.c. */
    _Atomic uint32_t ranges_replaced, pauses_begun, pauses_ended;
    _Atomic bool forking;

    _Alignas(PD_LINE) struct pd_lock mappings;
    _Atomic bool unwatching; /* written under mappings; see pd_unwatch_unused() */
    size_t watches_made;     /* mappings: up to the first count */
    size_t watch_allowance;  /* mappings: new watches before the next count */
    size_t watch_refusals;   /* mappings: refusals before the next count */
    _Atomic long lines_owed; /* see may_survey() */

    struct pd_lock watches;
    struct pd_node_list free_watches; /* watches */
};

extern void *_Atomic pd_state_;

/* Set before any hook is installed or client exists. */
static inline struct pd_state *pd_state(void)
{
    return atomic_load_explicit(&pd_state_, memory_order_relaxed);
}

/* For pd_maps_walk(). Not for hooks: the last client closes it under them. */
static inline int pd_maps_fd(void)
{
    const int fd = atomic_load_explicit(&pd_state()->maps_fd, memory_order_relaxed);
    return fd ? fd : -1;
}

#endif
