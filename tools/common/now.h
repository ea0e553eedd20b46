/* SPDX-License-Identifier: MIT */
/* Reads the monotonic clock. */
#ifndef TOOLS_NOW_H
#define TOOLS_NOW_H

#include <stdint.h>
#include <time.h>

static inline uint64_t cli_now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static inline time_t cli_now_seconds(void)
{
    return (time_t)(cli_now_ns() / 1000000000);
}

#endif
