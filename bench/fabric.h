/* SPDX-License-Identifier: MIT */
#ifndef BENCH_FABRIC_H
#define BENCH_FABRIC_H

#include <stddef.h>

enum method { FI_PINGPONG, POLLING, BLOCKING, METHODS };

struct pingpong {
    enum method method;
    size_t len, exchanges;
};

/* Runs it between two new processes, and gives the microseconds for one message. */
double pingpong_run(const struct pingpong *pingpong);

#endif
