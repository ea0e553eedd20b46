/* SPDX-License-Identifier: MIT */
/* Reads a board. Its writer is not trusted, may be stopped anywhere, and is never waited for. */
#ifndef STAT_BOARD_H
#define STAT_BOARD_H

#include "sample.h"

/* A process as it knows itself: see struct pd_board_header. */
struct writer {
    uint64_t pid, pid_namespace;
};

/*
 * Adds the board's caches to the sample. Returns 0, also for a file that is no board, or is another
 * writer's; -EPROTO for another version; -E2BIG for too many caches; or another negative errno.
 */
int board_read(int fd, struct writer writer, struct sample *sample);

#endif
