/* SPDX-License-Identifier: MIT */
/* The process's one userfaultfd, and the thread that reads its events. */
#ifndef PD_MONITOR_USERFAULTFD_H
#define PD_MONITOR_USERFAULTFD_H

#include "monitor/state.h"

/* userfaultfd.c: safe in a hook, and harmless while there is no descriptor. */

/* -EBUSY if the span is under somebody else's userfaultfd. */
int pd_userfaultfd_watch_in_hook(struct pd_span pages);
/* The same outside a hook, for a client that uses events, and so keeps the descriptor open. */
int pd_userfaultfd_watch(struct pd_span pages);
/* Only for what is known to be ours: older kernels take anybody's watch off. */
int pd_userfaultfd_unwatch(struct pd_span pages);
/* Takes our watch off, if it is there, and nobody else's. False if the span cannot be ours. */
bool pd_userfaultfd_clear(struct pd_span pages);
/* 0 if no event is outstanding, -EAGAIN if one is, else the descriptor's error. */
int pd_userfaultfd_probe(int fd);
/* The same for a caller that does not use events, and so does not keep the descriptor open. */
int pd_userfaultfd_probe_as_guest(void);

/*
 * Waits for the calls above to end. A signal handler may have jumped out of one, so the wait is
 * bounded. After false the descriptor's number must never be reused, and the calls are written off.
 */
bool pd_userfaultfd_wait_unused(void);
void pd_userfaultfd_write_off_users(void);

/* event_loop.c */

/* The argument is the struct pd_file of the userfaultfd. */
void *pd_event_loop(void *descriptor);
/* Returns once all that the event thread had read before this call is applied. */
void pd_events_wait_applied(void);

/* event_thread.c: under the setup lock. */

/* Starts the thread and proves that events arrive. */
int pd_events_start(void);
void pd_events_stop(void);
/* In a forked child, whose copy of the descriptor would act on the parent. */
void pd_events_drop_inherited(void);

#endif
