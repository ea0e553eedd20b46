/* SPDX-License-Identifier: MIT */
/* What the event thread shares with thread.c, which starts and stops it. */
#ifndef PD_MONITOR_EVENTS_LOOP_H
#define PD_MONITOR_EVENTS_LOOP_H

#include <stdatomic.h>

#include "os/file.h"

struct pd_event_loop {
    struct pd_file uffd, board;
    _Atomic uint32_t ready;         /* a futex: the thread has started */
    _Atomic uintptr_t stop_address; /* an event at this address ends the thread */
    _Atomic uint32_t remaps;        /* the number of events that have moved a registered range */
    _Atomic bool probe_works;       /* a probe has seen an outstanding event */
};

/* The thread's function. Its argument is a struct pd_event_loop. */
void *pd_event_loop(void *argument);
/* Whether the thread may have read events that it has not applied yet. */
bool pd_event_loop_is_draining(void);

#endif
