/* SPDX-License-Identifier: MIT */
/* A bad pointer from the program must end in the kernel's EFAULT, not in a crash in the tracer. */
#ifndef RUN_PROGRAM_MEMORY_H
#define RUN_PROGRAM_MEMORY_H

#include <errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

static inline bool copy_from_program(void *to, uint64_t from, size_t size)
{
    const int error = errno;
    const struct iovec local = {to, size}, remote = {(void *)from, size};
    const bool copied =
        process_vm_readv((pid_t)syscall(SYS_gettid), &local, 1, &remote, 1, 0) == (ssize_t)size;
    errno = error;
    return copied;
}

/* False where a seccomp filter refuses every copy, so that a failed one says nothing of its bytes.
 */
static inline bool memory_can_be_copied(void)
{
    char byte = 0;
    return copy_from_program(&byte, (uintptr_t)&byte, 1);
}

/* Copies the argument of a system call. A result that is no error shows that it can be read. */
static inline void copy_argument(void *to, const void *from, size_t size, int result)
{
    if (result >= 0)
        memcpy(to, from, size);
    else
        copy_from_program(to, (uintptr_t)from, size);
}

#endif
