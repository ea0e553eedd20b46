/* SPDX-License-Identifier: MIT */
/* Time, random numbers and order, cheap enough for a timed loop. */
#ifndef BENCH_SAMPLES_H
#define BENCH_SAMPLES_H

#include <stdint.h>

#include "../tools/common/now.h"

static inline double now_ns(void)
{
    return (double)cli_now_ns();
}

static inline uint64_t next_random(uint64_t *state)
{
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return *state >> 33;
}

static inline int by_value(const void *a, const void *b)
{
    return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

#endif
