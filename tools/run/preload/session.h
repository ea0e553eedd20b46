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

/*
 * These bracket a wrapper's work. A library's entry points call each other, so session_enter()
 * returns true only in the outermost, and only if the process is traced. session_leave() must
 * follow whatever it returned.
 */
bool session_enter(void);
void session_leave(void);

#endif
