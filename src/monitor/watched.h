/* SPDX-License-Identifier: MIT */
/*
 * Which ranges are under our userfaultfd. A call that releases such pages sleeps until the event
 * thread has read its event, so a hook takes the watch off first. The kernel cannot be asked where
 * the watches are, hence this record.
 *
 * No entry relies on the record. If a race leaves a range out of it, a call there only waits for
 * the event thread. All of this is safe in a hook, which passes its signals; others pass NULL.
 */
#ifndef PD_MONITOR_WATCHED_H
#define PD_MONITOR_WATCHED_H

#include "monitor/node.h"
#include "os/signals.h"

/* Watches the pages, and records that. -EBUSY if they are under somebody else's userfaultfd. */
int pd_watched_add(struct pd_span pages, struct pd_signals *signals);
/* Watches pages that a watched mapping has grown by. While they are untouched they merge with it.
 */
void pd_watched_extend(struct pd_span grown, struct pd_signals *signals);
/*
 * Takes our watch off, wherever the pages have it. What relies on it must have been told. Returns
 * whether one watched range held them all. If they then outlive the call, they need mending.
 */
bool pd_watched_remove(struct pd_span pages, struct pd_signals *signals);
/* Watches the pages again if they are mapped, and their mapping would otherwise stay split. */
void pd_watched_mend(struct pd_span pages, struct pd_signals *signals);
/* Whether the byte at addr is watched. */
bool pd_watched_at(uintptr_t addr);
bool pd_watched_overlaps(struct pd_span pages);

/* These two only bring the record up to date with what the kernel has done. */
void pd_watched_note(struct pd_span pages, struct pd_signals *signals);
void pd_watched_forget(struct pd_span pages, struct pd_signals *signals);

/* Watches that are off for the length of one call. Starts as zero. */
struct pd_pause {
    unsigned count;
    bool overflowed; /* further ones were removed for good */
    struct pd_span ranges[8];
};

/*
 * The pages must be marked in flight until they are resumed. If a signal handler jumps out before
 * that, the mark stays and keeps them uncached.
 */
void pd_watched_pause(struct pd_span pages, struct pd_pause *pause, struct pd_signals *signals);
/* Puts the watches back, which makes their mappings whole again. False if some stay off. */
bool pd_watched_resume(const struct pd_pause *pause, struct pd_signals *signals);
/* Whether no mapping is split by a pause. *begun changes with each new one. */
bool pd_watched_none_paused(uint32_t *begun);

/* A child could never merge the pieces of a paused mapping, so nothing pauses between these two. */
void pd_watched_before_fork(void);
void pd_watched_after_fork(void);

#endif
