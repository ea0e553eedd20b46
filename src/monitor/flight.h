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

unsigned pd_flight_begin(struct pd_span span);
unsigned pd_flight_begin_everywhere(void);
/*
 * A thread is often preempted as munmap returns, and for that long nobody could cache the addresses
 * that it freed. But once the kernel has handed some of them out again the call is over. Whoever
 * got them invalidates them, in the place of the unmap's hook, and then takes them out of its mark.
 */
unsigned pd_flight_begin_unmap(struct pd_span span);
void pd_flight_overtake(struct pd_span handed_out);
void pd_flight_end(unsigned mark);
/* Ask after inserting the node: a call that this misses will find the node. */
bool pd_flight_overlaps(struct pd_span span);

/* Adds bits to a pending node, unless a release has touched it. Ask pd_flight_overlaps() first. */
bool pd_node_publish(struct pd_node *node, uint64_t bits);

#endif
