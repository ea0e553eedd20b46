/* SPDX-License-Identifier: MIT */
/* A link between two TUN devices that delays every packet, loses none and has no rate limit. */
#ifndef TESTS_DELAY_LINE_H
#define TESTS_DELAY_LINE_H

#include <stdint.h>

/* Makes a TUN device in this thread's network namespace. Returns its descriptor, or -1. */
int delay_line_open_end(const char *name);

/* Hands both ends to a child process, which carries packets until its parent ends. */
void delay_line_start(const int ends[2], uint64_t delay_ns);

#endif
