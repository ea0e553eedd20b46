/* SPDX-License-Identifier: MIT */
#ifndef TESTS_SECLUDED_H
#define TESTS_SECLUDED_H

#include "harness.h"

#include <stddef.h>
#include <sys/mman.h>

/*
 * Reserves inaccessible pages far below all other mappings. The kernel hands out addresses from the
 * top, so a hole made in them is left for the test to refill.
 */
static inline char *secluded_pages(size_t len)
{
    const size_t distance = (size_t)4 << 30;
    char *const pages =
        mmap(NULL, len + distance, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    CHECK(pages != MAP_FAILED);
    CHECK_EQ(munmap(pages + len, distance), 0);
    return pages;
}

#endif
