/* SPDX-License-Identifier: MIT */
/* Runs a job in a child process, with a time limit. */
#ifndef CHECK_ISOLATE_H
#define CHECK_ISOLATE_H

#include <stdbool.h>
#include <stddef.h>

/*
 * Runs job in a child process. The job ends by passing size bytes to isolate_reply(), and they
 * arrive in *result. Returns whether that happened in time; if not, why says what went wrong.
 */
bool isolate(void (*job)(const void *ctx, int fd), const void *ctx, unsigned seconds, void *result,
             size_t size, char *why, size_t why_size);
_Noreturn void isolate_reply(int fd, const void *result, size_t size);

#endif
