/* SPDX-License-Identifier: MIT */
/* Runs a program so that it behaves as if the command were not between it and the shell. */
#ifndef RUN_LAUNCH_H
#define RUN_LAUNCH_H

#include "journal.h"

#include <sys/types.h>

/*
 * Starts the program, and leaves this process with all signals blocked and with none of the
 * program's descriptors; "report" becomes its stderr. Returns 0, or prints why not and returns the
 * exit status that a shell would give.
 */
int launch_start(char *const *argv, struct journal *journal, int report, pid_t *child);

/* Passes signals on until the program ends. Returns its wait status. */
int launch_wait(pid_t child);

/* Returns the command's exit status. If a signal killed the program, it kills this process too. */
int launch_mirror(int wait_status);

#endif
