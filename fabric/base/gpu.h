/* SPDX-License-Identifier: MIT */
/*
 * A GPU's buffers, which only a NIC may touch. They are told by the CPU having no access to them,
 * which needs no driver. Memory that it can access is treated as the host's, whoever owns it.
 */
#ifndef FABRIC_GPU_H
#define FABRIC_GPU_H

#include <pindown/pindown.h>

#include <errno.h>
#include <stdbool.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Providers and NICs have the CPU copy a transfer that is much shorter than this. */
enum { PD_SHORTEST_FOR_GPU = 4096 };

/*
 * The cheapest call that reads a word of ours: the kernel fetches the signal mask, and then refuses
 * the operation.
 */
static inline bool pd_is_gpu_buffer(const void *buf)
{
    const int saved = errno;
    const uintptr_t word = (uintptr_t)buf & -sizeof(uint64_t);
    const bool unreadable =
        syscall(SYS_rt_sigprocmask, -1, word, NULL, sizeof(uint64_t)) != 0 && errno == EFAULT;
    errno = saved;
    return unreadable;
}

static inline int pd_refuse_gpu_buffer(const void *buf, const char *why)
{
    return pindown_fail(
        -EFAULT, "the CPU cannot access %p, which is a GPU's memory or none, and %s", buf, why);
}

#endif
