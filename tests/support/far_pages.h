/* SPDX-License-Identifier: MIT */
/* Address space in which a test can unmap pages without another mapping landing in the hole. */
#ifndef TESTS_FAR_PAGES_H
#define TESTS_FAR_PAGES_H

#include "harness.h"

#include <stddef.h>
#include <sys/mman.h>

/*
 * Reserves inaccessible pages far below all other mappings. The kernel hands out addresses from the
 * top, so a hole made in them is left for the test to refill.
 */
static inline char *reserve_far_pages(size_t len)
{
    const size_t distance = (size_t)4 << 30;
    char *const pages =
        mmap(NULL, len + distance, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    CHECK(pages != MAP_FAILED);
    CHECK_EQ(munmap(pages + len, distance), 0);
    return pages;
}

#endif
