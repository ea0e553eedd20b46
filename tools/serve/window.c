/* SPDX-License-Identifier: MIT */
/* Grows and shrinks the window by one for each reply, which can double it in a round trip. */
#include "window.h"

/* A request takes up to four round trips, so this first guess fills about a gigabit link. */
enum { ROUND_TRIP_NS_PER_REQUEST = 1000000 };

struct window window_start(unsigned most, uint64_t round_trip_ns)
{
    const uint64_t guess = WINDOW_LEAST + round_trip_ns / ROUND_TRIP_NS_PER_REQUEST;
    return (struct window){
        .size = guess < most ? (unsigned)guess : most, .most = most, .base_ns = UINT64_MAX};
}

void window_adapt(struct window *window, uint64_t took_ns)
{
    if (took_ns < window->base_ns)
        window->base_ns = took_ns;
    if (took_ns / 2 < window->base_ns)
        window->size += window->size < window->most;
    else if (window->size > WINDOW_LEAST)
        window->size--;
    else /* The queue is not ours, so the path itself has become slower. */
        window->base_ns += window->base_ns / 8;
}
