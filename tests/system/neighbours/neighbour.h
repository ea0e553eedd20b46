/* SPDX-License-Identifier: MIT */
/*
 * A neighbour is another library that monitors memory. Each test program links one, and runs the
 * cases of together.c.
 */
#ifndef TESTS_NEIGHBOUR_H
#define TESTS_NEIGHBOUR_H

#include "fixture.h"

struct neighbour {
    void (*start)(void); /* skips if the library is not there */
    void (*track)(void *addr, size_t len);
    /* Whether it has seen a release since track(). The caller has mapped the range again. */
    bool (*noticed)(void *addr, size_t len);
    /* The kernel gives a mapping to one userfaultfd, so pindown may be unable to cache it. */
    bool uses_userfaultfd;
    bool slow_start; /* one process then runs all scenarios that can share one */
};

extern const struct neighbour neighbour;

/* For a neighbour that reports releases to a callback. */
void callback_track(void *addr, size_t len);
void callback_release(void *addr, size_t len);
bool callback_noticed(void *addr, size_t len);

void *load_library(const char *file); /* skips if it is not there */
void *find_symbol(void *library, const char *name);

#endif
