/* SPDX-License-Identifier: MIT */
/* The functions that patched code arrives at. */
#ifndef PD_MONITOR_HOOKS_CALLS_H
#define PD_MONITOR_HOOKS_CALLS_H

#include "monitor/hooks/link.h"

/* The handler of every hooked system call. */
long pd_hooks_handle(const struct pd_call *call);

/* These run around another library's function, which may make its system call without libc. */
int pd_around_brk(void *addr, int (*theirs)(void *addr));
void *pd_around_sbrk(intptr_t increment, void *(*theirs)(intptr_t increment));

#endif
