/* SPDX-License-Identifier: MIT */
/*
 * System calls that bypass libc: they leave errno alone, are no cancellation points, and are seen
 * by nobody's hooks, ours included. They return the kernel's value, so a negative errno on failure.
 */
#ifndef PD_OS_SYSCALL_H
#define PD_OS_SYSCALL_H

#include <errno.h>
#include <stdbool.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "os/test_points.h"

static inline long pd_syscall_raw(long nr, long a, long b, long c, long d, long e, long f)
{
#if defined(__x86_64__)
    register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
    __asm__ volatile("syscall"
                     : "+a"(nr)
                     : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return nr;
#elif defined(__aarch64__)
    register long x8 __asm__("x8") = nr, x0 __asm__("x0") = a, x1 __asm__("x1") = b;
    register long x2 __asm__("x2") = c, x3 __asm__("x3") = d, x4 __asm__("x4") = e;
    register long x5 __asm__("x5") = f;
    __asm__ volatile("svc 0"
                     : "+r"(x0)
                     : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5)
                     : "memory");
    return x0;
#else
    const int saved = errno;
    long result = syscall(nr, a, b, c, d, e, f);
    if (result == -1)
        result = -errno;
    errno = saved;
    return result;
#endif
}

static inline long pd_syscall6(long nr, long a, long b, long c, long d, long e, long f)
{
    const int fault = pd_fault(nr, a, b);
    return fault ? fault : pd_syscall_raw(nr, a, b, c, d, e, f);
}

#define PD_SIX_(call, nr, a, b, c, d, e, f, ...)                                                   \
    call(nr, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))
#define pd_syscall(...) PD_SIX_(pd_syscall6, __VA_ARGS__, 0, 0, 0, 0, 0, 0, 0)
/* No test makes this one fail. It is for calls that cannot, or whose failure changes nothing. */
#define pd_syscall_sure(...) PD_SIX_(pd_syscall_raw, __VA_ARGS__, 0, 0, 0, 0, 0, 0, 0)

static inline bool pd_failed(long result)
{
    return (unsigned long)result > -4096UL;
}

#endif
