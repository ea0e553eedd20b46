/* SPDX-License-Identifier: MIT */
/* Finding out whether a registration marks its pages MADV_DONTFORK. */
#ifndef PD_COMMON_MARKS_H
#define PD_COMMON_MARKS_H

#include <errno.h>
#include <stdbool.h>
#include <sys/mman.h>

/*
 * A mark on the middle page splits the mapping. Growing the first two pages in place always fails,
 * as the third is in the way: with ENOMEM within one mapping, and with EFAULT across two. Unlike
 * smaps, this needs no /proc and does not walk the page tables of the whole process.
 */
static inline bool pd_middle_is_marked(char *three_pages, size_t page)
{
    return mremap(three_pages, 2 * page, 3 * page, 0) != MAP_FAILED || errno != ENOMEM;
}

#endif
