/* SPDX-License-Identifier: MIT */
/* An endpoint's time, and the periods that follow from its options. All are in milliseconds. */
#ifndef FABRIC_CLOCK_H
#define FABRIC_CLOCK_H

#include <stdint.h>

#define PD_NEVER INT64_MAX

struct pd_clock {
    int64_t now;
    int64_t awake; /* leaves out the times when nobody polled, and so no peer could be heard */
    int64_t peer_timeout_ms, reconnect_ms;
    int64_t ping_ms;  /* how often a quiet peer is asked to answer */
    int64_t grace_ms; /* how long the provider gets to let go of a peer */
};

static inline int64_t pd_earlier(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

#endif
