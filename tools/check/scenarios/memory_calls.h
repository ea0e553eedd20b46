/* SPDX-License-Identifier: MIT */
/* Constants for memory system calls, and an mmap and a munmap that no libc hook sees. */
#ifndef CHECK_MEMORY_CALLS_H
#define CHECK_MEMORY_CALLS_H

#include "../../common/raw_syscall.h"

#include <sys/mman.h>

/* Some C libraries lack these constants. The numbers are the same on every CPU. */
enum {
    ADVICE_PAGEOUT = 21,
    ADVICE_DONTNEED_LOCKED = 24,
    ADVICE_GUARD_INSTALL = 102,
    ADVICE_GUARD_REMOVE = 103,
    REMAP_DONTUNMAP = 4,
    NR_PIDFD_OPEN = 434,
    NR_PROCESS_MADVISE = 440,
};

enum {
    READ_WRITE = PROT_READ | PROT_WRITE,
    ANONYMOUS = MAP_PRIVATE | MAP_ANONYMOUS,
    /* This is above malloc's mapping threshold, and small enough for a tight lock limit. */
    CHUNK_BYTES = 256 * 1024,
};

/* raw_mmap() maps for reading and writing, with no file. */
void *raw_mmap(void *addr, size_t len, int flags);
int raw_munmap(void *addr, size_t len);

#endif
