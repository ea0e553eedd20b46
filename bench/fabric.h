/* SPDX-License-Identifier: MIT */
#ifndef BENCH_FABRIC_H
#define BENCH_FABRIC_H

#include <stddef.h>

enum way { FI_PINGPONG, POLLING, BLOCKING, WAYS };

struct game {
    enum way way;
    size_t len, exchanges;
};

/* Plays it between two new processes, and gives the microseconds for one message. */
double play(const struct game *game);

#endif
