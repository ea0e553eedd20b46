/* SPDX-License-Identifier: MIT */
/* What the rest of the monitor needs from sync.c. */
#ifndef PD_MONITOR_SYNC_H
#define PD_MONITOR_SYNC_H

#include "monitor/monitor.h"

/* PINDOWN_USES_*: what the client can rely on now, which may be less than at its attach. */
uint32_t pd_client_uses(const struct pd_client *client);
/* Whether this process's truncations through libc are seen. "manual" relies on the program. */
bool pd_client_sees_truncation(const struct pd_client *client);
/* Repeats the hooks' self-test, if the client uses them and they are suspect. Hold no lock. */
void pd_client_retest_hooks(const struct pd_client *client);
/* As pd_monitor_sync(), but it probes for events even if the client's hits do not. */
enum pd_sync pd_client_sync_by_probe(const struct pd_client *client, unsigned tries);

#endif
