/* SPDX-License-Identifier: MIT */
/* What the rest of the monitor needs from client.c, which has the setup lock. */
#ifndef PD_MONITOR_CLIENT_H
#define PD_MONITOR_CLIENT_H

/*
 * Repeats the hooks' self-test if they are suspect. It never waits for the setup lock: the
 * self-test calls malloc(), and the program's malloc() may call pindown.
 */
void pd_retest_suspect_hooks(void);

#endif
