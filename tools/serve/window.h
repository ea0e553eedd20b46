/* SPDX-License-Identifier: MIT */
/*
 * How many requests a client keeps under way. Too few leave a long link idle. Too many only wait in
 * a queue, and cost memory at both ends and room in the CPU's caches.
 *
 * The window follows the time that a request takes. While that stays near the shortest seen, no
 * queue has formed, so the link has room. It settles at about twice what the link holds.
 */
#ifndef SERVE_WINDOW_H
#define SERVE_WINDOW_H

#include <stdint.h>

enum { WINDOW_LEAST = 4 };

struct window {
    unsigned size, most;
    uint64_t base_ns; /* what a request takes if it does not queue */
};

/* The round trip is that of a small message. */
struct window window_start(unsigned most, uint64_t round_trip_ns);

/* Takes the time from a request to its reply. */
void window_adapt(struct window *window, uint64_t took_ns);

#endif
