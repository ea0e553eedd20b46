/* SPDX-License-Identifier: MIT */
/* mmap and munmap through inline assembly. */
#include "memory_calls.h"

void *raw_mmap(void *addr, size_t len, int flags)
{
    return (void *)raw_syscall(SYS_mmap, (long)addr, (long)len, READ_WRITE, flags, -1, 0);
}

int raw_munmap(void *addr, size_t len)
{
    return (int)raw_syscall(SYS_munmap, (long)addr, (long)len, 0, 0, 0, 0);
}
