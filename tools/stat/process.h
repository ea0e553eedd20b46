/* SPDX-License-Identifier: MIT */
/* Finds a process's boards through /proc. The process takes no part in that. */
#ifndef STAT_PROCESS_H
#define STAT_PROCESS_H

#include "sample.h"

struct process {
    pid_t pid;
    int folder; /* /proc/PID; it stays with this process, even if another gets its id */
};

/* Returns 0 or a negative errno. */
int process_open(pid_t pid, struct process *process);
void process_close(const struct process *process);

/*
 * Fills in a sample, which must be freed even after an error. Besides those of board_read(), these
 * are -ESRCH if the process has ended, -EACCES if it may not be inspected, and -EBADF if it has
 * closed the descriptor of its board.
 */
int process_sample(const struct process *process, struct sample *sample);

#endif
