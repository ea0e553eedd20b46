/* SPDX-License-Identifier: MIT */
/* A storage engine's gets. The benchmark and the tests on verbs count their pins. */
#ifndef BENCH_PATTERNS_H
#define BENCH_PATTERNS_H

#include <pindown/pindown.h>

#include <stdbool.h>

struct pattern {
    const char *name;
    size_t pool_size, gets;
    bool shared;
    bool fork_marks;    /* its cache must have PINDOWN_BACKEND_FORK_HOLES */
    bool windows;       /* it has no pool that is held, but overlapping windows for remote reads */
    unsigned access[2]; /* of the pool, and the most that a slice asks for */
};

enum { PATTERNS = 4 };
extern const struct pattern patterns[PATTERNS];

/*
 * Maps a pool, and makes the gets. The pool is held by one get, or else is an arena. Returns the
 * cache's counters, from before the pool is let go. Any error ends the program.
 */
struct pindown_stats pattern_run(const struct pattern *pattern, struct pindown_cache *cache,
                                 bool with_arena);
/* Untouched pages, of a memfd or private. */
char *pattern_map(size_t size, bool shared);

#endif
