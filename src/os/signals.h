/* SPDX-License-Identifier: MIT */
/*
 * A signal handler may jump out of a memory call, and so out of its hook. Signals wait while a hook
 * does what others would wait for for ever, were it left half done.
 */
#ifndef PD_OS_SIGNALS_H
#define PD_OS_SIGNALS_H

#include <signal.h>
#include <stdint.h>

#include "os/syscall.h"

/* Returns the mask for pd_allow_signals(). */
static inline uint64_t pd_hold_signals(void)
{
    /* A fault whose signal is blocked ends the process. */
    const uint64_t faults = 1U << (SIGSEGV - 1) | 1U << (SIGBUS - 1) | 1U << (SIGILL - 1) |
                            1U << (SIGFPE - 1) | 1U << (SIGTRAP - 1) | 1U << (SIGSYS - 1);
    const uint64_t held = ~faults;
    uint64_t before = 0;
    pd_syscall_sure(SYS_rt_sigprocmask, SIG_BLOCK, &held, &before, sizeof held);
    return before;
}

static inline void pd_allow_signals(uint64_t before)
{
    pd_syscall_sure(SYS_rt_sigprocmask, SIG_SETMASK, &before, 0, sizeof before);
}

#endif
