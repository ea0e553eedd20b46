/* SPDX-License-Identifier: MIT */
/*
 * The cache under measurement, over a backend that only counts. Inline, so that a row's loop calls
 * the library as a program would.
 */
#ifndef BENCH_SUBJECT_H
#define BENCH_SUBJECT_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/uio.h>

enum { LIST_LENGTH = 16 };

extern _Atomic size_t pins;

static inline _Noreturn void die(const char *what)
{
    fprintf(stderr, "bench: %s\n", what);
    exit(EXIT_FAILURE);
}

static inline void count_pin(void)
{
    atomic_store_explicit(&pins, atomic_load_explicit(&pins, memory_order_relaxed) + 1,
                          memory_order_relaxed);
}

#ifdef SUBJECT_UCX
#include "subject_ucx.h"
#else
#include "subject_pindown.h"
#endif

static inline void subject_use(subject *cache, void *addr, size_t len)
{
    subject_ref *ref;
    subject_get(cache, addr, len, &ref);
    subject_put(cache, ref);
}

#endif
