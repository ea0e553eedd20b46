/* SPDX-License-Identifier: MIT */
/* The event thread, which reads the userfaultfd. Call both of these under the setup lock. */
#ifndef PD_MONITOR_EVENTS_EVENTS_H
#define PD_MONITOR_EVENTS_EVENTS_H

/* Opens the userfaultfd, starts the thread, and proves by a self-test that events arrive. */
int pd_events_start(void);
void pd_events_stop(void);

#endif
