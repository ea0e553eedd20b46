/* SPDX-License-Identifier: MIT */
/* Starts tracing in a process that runs under pindown run. */
#ifndef RUN_SESSION_H
#define RUN_SESSION_H

#include <stdbool.h>

/*
 * Returns whether this process is traced. The first call sets up the tracer. Wrappers call this
 * too, since another library's constructor can reach them before ours has run.
 */
bool session_start(void);

#endif
