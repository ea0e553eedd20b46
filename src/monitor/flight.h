/* SPDX-License-Identifier: MIT */
/*
 * The ranges on which a hooked call is under way. Nothing that overlaps one is published:
 *
 *     hook                               miss
 *     mark in flight; invalidate
 *                                        insert the node; pin the old pages
 *     system call
 *                                        (publish)
 *                                        (hit on the old pages)
 *     invalidate; clear the mark
 */
#ifndef PD_MONITOR_FLIGHT_H
#define PD_MONITOR_FLIGHT_H

#include "monitor/state.h"

/* A mark that stands for every address: what a call gets when the slots run out. */
enum { PD_FLIGHT_EVERYWHERE = PD_FLIGHT_SLOTS };
enum { PD_FLIGHT_UNMAPS = 1 }; /* in a slot's end, which is a page boundary */

unsigned pd_flight_begin_everywhere(void);

/* Inline, since every munmap runs it, and calls are dear right after a system call. */
static inline unsigned pd_flight_begin(struct pd_span span)
{
    struct pd_state *const state = pd_state();
    uint64_t taken = atomic_load_explicit(&state->flight_taken, memory_order_relaxed);
    unsigned slot;
    do {
        if (PD_UNLIKELY(taken == UINT64_MAX))
            return pd_flight_begin_everywhere();
        slot = (unsigned)__builtin_ctzl(~taken);
    } while (PD_UNLIKELY(
        !atomic_compare_exchange_weak(&state->flight_taken, &taken, taken | 1UL << slot)));
    /* A miss that still reads the slot's last range has a node that our walk will find. */
    atomic_store_explicit(&state->flights[slot].start, span.start, memory_order_relaxed);
    atomic_store(&state->flights[slot].end, span.end);
    return slot;
}

/*
 * A thread is often preempted as munmap returns, and for that long nobody could cache the addresses
 * that it freed. But once the kernel has handed some of them out again the call is over. Whoever
 * got them invalidates them, in the place of the unmap's hook, and then takes them out of its mark.
 */
static inline unsigned pd_flight_begin_unmap(struct pd_span span)
{
    return pd_flight_begin((struct pd_span){span.start, span.end | PD_FLIGHT_UNMAPS});
}

void pd_flight_shorten_unmaps(struct pd_span handed_out);

static inline void pd_flight_overtake(struct pd_span handed_out)
{
    if (PD_UNLIKELY(atomic_load(&pd_state()->flight_taken)))
        pd_flight_shorten_unmaps(handed_out);
}

static inline void pd_flight_end(unsigned mark)
{
    if (PD_UNLIKELY(mark == PD_FLIGHT_EVERYWHERE))
        atomic_fetch_sub(&pd_state()->flight_everywhere, 1);
    else
        atomic_fetch_and(&pd_state()->flight_taken, ~(1UL << mark));
}

/* Ask after inserting the node: a call that this misses will find the node. */
bool pd_flight_overlaps(struct pd_span span);

/* Adds bits to a pending node, unless a release has touched it. Ask pd_flight_overlaps() first. */
bool pd_node_publish(struct pd_node *node, uint64_t bits);

#endif
