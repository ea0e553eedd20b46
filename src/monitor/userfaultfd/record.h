/* SPDX-License-Identifier: MIT */
/*
 * A record of the ranges that are registered with our userfaultfd, since the kernel cannot be asked
 * for them. A call that releases such pages sleeps until the event thread has read its event. A
 * hook has invalidated the nodes already, so it unregisters the pages first and saves that wait.
 *
 * No entry relies on the record. If a race leaves a range out of it, a call there is only slow. All
 * of this is safe in a hook, which passes its signals; other callers pass NULL.
 */
#ifndef PD_MONITOR_USERFAULTFD_RECORD_H
#define PD_MONITOR_USERFAULTFD_RECORD_H

#include "os/memory.h"
#include "os/signals.h"

/* Registers the pages, and records that. Returns -EBUSY if another userfaultfd has them. */
int pd_uffd_add_range(struct pd_span pages, struct pd_signals *signals);
/* Registers the pages that a mapping has grown by. They rejoin it if none is faulted in yet. */
void pd_uffd_extend_range(struct pd_span grown, struct pd_signals *signals);
/*
 * Unregisters those of the pages that are on record. Invalidate the nodes there first. Returns true
 * if one range held all the pages; if they then outlive the call, pd_uffd_restore_range() is due.
 */
bool pd_uffd_remove_range(struct pd_span pages, struct pd_signals *signals);
/* Registers the pages again if they are mapped, and their mapping would otherwise stay split. */
void pd_uffd_restore_range(struct pd_span pages, struct pd_signals *signals);

bool pd_uffd_has_byte(uintptr_t addr);
bool pd_uffd_overlaps(struct pd_span pages);

/* These two only bring the record up to date with what the kernel has done. */
void pd_uffd_note_range(struct pd_span pages, struct pd_signals *signals);
void pd_uffd_forget_range(struct pd_span pages, struct pd_signals *signals);

/* The ranges that are unregistered for the length of one call. It starts as zero. */
struct pd_pause {
    unsigned count;
    bool overflowed; /* further ranges were unregistered for good */
    struct pd_span ranges[8];
};

/*
 * The pages must be marked as a release in progress until they are resumed. If a signal handler
 * jumps out before that, the mark stays, and keeps them from being cached.
 */
void pd_uffd_pause(struct pd_span pages, struct pd_pause *pause, struct pd_signals *signals);
/* Registers the ranges again, which makes their mappings whole. False if some stay unregistered. */
bool pd_uffd_resume(const struct pd_pause *pause, struct pd_signals *signals);
/* Whether no mapping is split by a pause. *begun is set to a count that each new pause raises. */
bool pd_uffd_none_paused(uint32_t *begun);

/* A child could never merge the pieces of a paused mapping, so nothing pauses between these two. */
void pd_uffd_before_fork(void);
void pd_uffd_after_fork(void);

#ifdef PINDOWN_TEST_POINTS
const char *pd_uffd_record_check(void);
#endif

#endif
