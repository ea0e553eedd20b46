/* SPDX-License-Identifier: MIT */
/* Fails the n-th system call, allocation or backend call that the libraries make, on any thread. */
#ifndef TESTS_INJECT_H
#define TESTS_INJECT_H

#include <stdbool.h>

/* The call that failed first. */
struct failed_call {
    _Atomic bool happened;
    long nr, argument;
};

struct fault {
    unsigned first;             /* the number of the call to fail, from 1; 0 for none */
    bool persistent;            /* every later call fails too */
    int error;                  /* a positive errno */
    struct failed_call *failed; /* is filled in when that call fails */
};

void inject_start(struct fault fault);
/* Returns the number of calls since the start. */
unsigned inject_stop(void);
const char *inject_describe(const struct failed_call *failed);
/* Returns the number of heap blocks that the libraries hold. */
long inject_live_blocks(void);

#endif
