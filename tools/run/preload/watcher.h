/* SPDX-License-Identifier: MIT */
/* The process's one pindown_watcher, which reports releases of registered memory to releases.c. */
#ifndef RUN_WATCHER_H
#define RUN_WATCHER_H

#include <pindown/monitor.h>

/* Opens the watcher before a registration needs it. Call it only after session_start(). */
void watcher_open_early(void);

/* Returns the watcher, which the first call opens if need be. NULL if no monitor works. */
struct pindown_watcher *watcher_get(void);

/*
 * Closes a watcher that was opened early, and so ends the monitor's thread, unless watcher_get()
 * has handed it out. The first registration then opens another.
 */
void watcher_close_if_unused(void);

#endif
