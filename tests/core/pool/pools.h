/* SPDX-License-Identifier: MIT */
/* Helpers for the tests of the pool. */
#ifndef TESTS_POOL_POOLS_H
#define TESTS_POOL_POOLS_H

#include "support/harness.h"

#include <pindown/pool.h>

#include <stdbool.h>
#include <sys/mman.h>
#include <unistd.h>

enum { SLAB = 256 << 10, HUGE_SLAB = 2 << 20 };

/* For the programs that link the test build of the core, and include pool/check.h. */
#define CHECK_POOL(pool)                                                                           \
    do {                                                                                           \
        const char *const broken_ = pd_pool_check(pool);                                           \
        if (broken_)                                                                               \
            FAIL("%s", broken_);                                                                   \
    } while (0)

static inline size_t page_size(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

static inline bool is_mapped(const void *addr)
{
    return msync((void *)((uintptr_t)addr / page_size() * page_size()), 1, MS_ASYNC) == 0;
}

static inline struct pindown_pool *open_pool(struct pindown_pool_options options)
{
    struct pindown_pool *pool;
    options.size = sizeof options;
    CHECK_OK(pindown_pool_open(&options, &pool));
    return pool;
}

static inline char *allocate(struct pindown_pool *pool, size_t len)
{
    void *buffer;
    CHECK_OK(pindown_pool_alloc(pool, len, &buffer));
    return buffer;
}

#endif
