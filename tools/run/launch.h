/* SPDX-License-Identifier: MIT */
/* Running a program as if the command were not in between. */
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

/* The exit status to end with. If a signal killed the program, this process dies of it too. */
int launch_mirror(int wait_status);

#endif
