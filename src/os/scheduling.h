/* SPDX-License-Identifier: MIT */
#ifndef PD_OS_SCHEDULING_H
#define PD_OS_SCHEDULING_H

/*
 * A new thread inherits its creator's CPUs, policy and nice value. This gives the calling thread
 * the defaults, as far as the process is allowed to. It needs no libc.
 */
void pd_reset_scheduling(void);

#endif
