/* SPDX-License-Identifier: MIT */
/*
 * A sized struct is a public struct whose first field is its size. The caller sets that field from
 * its own header, which may be older or newer than the library's.
 */
#ifndef PD_COMMON_SIZED_H
#define PD_COMMON_SIZED_H

#include <stdbool.h>
#include <string.h>

enum { PD_SIZED_MAX = 4096 };

/* Sets *size in any case. False if no struct has that size, as when the caller did not set it. */
static inline bool pd_sized_size(const void *sized, size_t *size)
{
    memcpy(size, sized, sizeof *size);
    return *size >= sizeof *size && *size <= PD_SIZED_MAX;
}

/*
 * Fills as much of the caller's struct as its size has room for, and zeroes the fields that the
 * library does not know. False, with nothing written, if to is NULL or its size is not valid.
 */
static inline bool pd_sized_write(const void *from, size_t from_size, void *to)
{
    size_t size;
    if (!to || !pd_sized_size(to, &size))
        return false;
    memset(to, 0, size);
    memcpy(to, from, size < from_size ? size : from_size);
    memcpy(to, &size, sizeof size);
    return true;
}

#endif
