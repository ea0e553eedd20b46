/* SPDX-License-Identifier: MIT */
/* Fails the n-th system call, allocation or backend call that the libraries make, on any thread. */
#ifndef TESTS_INJECT_H
#define TESTS_INJECT_H

#include <stdbool.h>

/* The call that failed first. */
struct victim {
    _Atomic bool chosen;
    long nr, argument;
};

struct fault {
    unsigned first; /* counted from 1; 0: none */
    bool lasting;   /* every later call fails too */
    int error;      /* a positive errno */
    struct victim *victim;
};

void inject_start(struct fault fault);
/* Returns the number of calls since the start. */
unsigned inject_stop(void);
const char *inject_describe(const struct victim *victim);
/* Heap blocks that the libraries hold. */
long inject_live_blocks(void);

#endif
