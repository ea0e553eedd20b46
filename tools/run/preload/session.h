/* SPDX-License-Identifier: MIT */
/* A traced process's ties to the command and to the monitor. */
#ifndef RUN_SESSION_H
#define RUN_SESSION_H

#include "journal.h"

#include <pindown/monitor.h>

#define INTERPOSED __attribute__((visibility("default")))

/* NULL unless the process runs under the command. Set once session_start() has returned. */
extern struct journal *journal;

/* Joins the run, the first time. Another library's constructor can get here before ours. */
bool session_start(void);

/* Starts the monitor, the first time. NULL if none works. */
struct pindown_watcher *session_watcher(void);

/* Ends the monitor and its thread until the first registration, unless that has been made. */
void session_step_aside(void);

#endif
