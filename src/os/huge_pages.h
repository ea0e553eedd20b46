/* SPDX-License-Identifier: MIT */
/* The sizes to which the kernel rounds the lengths of calls on huge pages. Safe in a hook. */
#ifndef PD_OS_HUGE_PAGES_H
#define PD_OS_HUGE_PAGES_H

#include "os/memory.h"

/* A transparent huge page is what one page of eight-byte table entries maps. */
static inline size_t pd_transparent_huge_page(void)
{
    const size_t page = pd_page_mask() + 1;
    return page / 8 * page;
}

static inline bool pd_may_start_huge_page(uintptr_t addr)
{
#ifdef __x86_64__
    return addr && addr % pd_transparent_huge_page() == 0;
#else
    return addr && addr % PD_MAX_PAGE == 0;
#endif
}

/* The size of the page that starts at addr, or that of a base page if nothing is mapped there. */
size_t pd_page_size_at(uintptr_t addr);
/* The page size that a mapping of this file would have. */
size_t pd_page_size_of_file(int fd);
/* The page size of a plain MAP_HUGETLB, or 0 if the kernel will not say. It opens a descriptor. */
size_t pd_default_huge_page(void);

#endif
