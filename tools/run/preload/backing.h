/* SPDX-License-Identifier: MIT */
/*
 * What lies behind a shared mapping. Its pages belong to the file or the segment: unmapping them
 * and mapping them again in the same place, or MADV_DONTNEED, replaces nothing.
 */
#ifndef RUN_BACKING_H
#define RUN_BACKING_H

#include <stdbool.h>
#include <stdint.h>

struct backing {
    uint64_t device, inode;
    uint64_t origin; /* the address that offset 0 would have */
};

/* False unless all of the range maps one object, shared and in order. */
bool backing_of(uintptr_t start, uintptr_t end, struct backing *backing);

#endif
