/* SPDX-License-Identifier: MIT */
/* Another library that watches memory. Each test program links one, with the same cases. */
#ifndef TESTS_NEIGHBOUR_H
#define TESTS_NEIGHBOUR_H

#include "fixture.h"

struct neighbour {
    void (*start)(void); /* skips if the library is not there */
    void (*watch)(void *addr, size_t len);
    /* Whether it has learnt of a release since watch. The range is what is mapped again. */
    bool (*noticed)(void *addr, size_t len);
    /* The kernel gives a mapping to one userfaultfd, so pindown may be unable to cache it. */
    bool uses_userfaultfd;
    bool slow_start; /* so one process runs all the ways that can share one */
};

extern const struct neighbour neighbour;

/* For a neighbour that reports releases to a callback. */
void heard_watch(void *addr, size_t len);
void heard_release(void *addr, size_t len);
bool heard_any(void *addr, size_t len);

void *load_library(const char *file); /* or a skip */
void *find_symbol(void *library, const char *name);

#endif
