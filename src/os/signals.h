/* SPDX-License-Identifier: MIT */
/*
 * A signal handler may jump out of a memory call, and so out of its hook. So a hook blocks signals
 * before any step that, left half done, would make other threads wait for ever.
 */
#ifndef PD_OS_SIGNALS_H
#define PD_OS_SIGNALS_H

#include <signal.h>
#include <stdint.h>

#include "os/syscall.h"

/* Starts as zero. Most hooked calls touch nothing of ours, and then cost no system call here. */
struct pd_signals {
    bool held;
    uint64_t before;
};

/* Does nothing the second time, or with NULL, which is for callers outside a hook. */
static inline void pd_hold_signals(struct pd_signals *signals)
{
    /* Faults stay unblocked, since one whose signal is blocked ends the process. */
    const uint64_t faults = 1U << (SIGSEGV - 1) | 1U << (SIGBUS - 1) | 1U << (SIGILL - 1) |
                            1U << (SIGFPE - 1) | 1U << (SIGTRAP - 1) | 1U << (SIGSYS - 1);
    const uint64_t held = ~faults;
    if (!signals || signals->held)
        return;
    pd_syscall_sure(SYS_rt_sigprocmask, SIG_BLOCK, &held, &signals->before, sizeof held);
    signals->held = true;
}

static inline void pd_allow_signals(const struct pd_signals *signals)
{
    if (signals->held)
        pd_syscall_sure(SYS_rt_sigprocmask, SIG_SETMASK, &signals->before, 0,
                        sizeof signals->before);
}

#endif
