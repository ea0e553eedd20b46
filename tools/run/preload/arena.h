/* SPDX-License-Identifier: MIT */
/*
 * The tracer's own memory. A block from malloc could keep the heap from being trimmed, and a fresh
 * mapping could take the addresses that the program is about to reuse. Either would hide the
 * program's bug.
 */
#ifndef RUN_ARENA_H
#define RUN_ARENA_H

#include <stdbool.h>
#include <stddef.h>

/* Zeroed memory that is zero again in a forked child, which thus starts afresh. NULL on failure. */
void *arena_map(size_t size);

bool arena_start(void);

/* A zeroed block, or NULL. */
void *arena_alloc(size_t size);
void arena_free(void *block, size_t size);

#endif
