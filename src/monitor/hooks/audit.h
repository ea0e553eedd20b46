/* SPDX-License-Identifier: MIT */
#ifndef PD_MONITOR_HOOKS_AUDIT_H
#define PD_MONITOR_HOOKS_AUDIT_H

/* Records libc's code as it is now, for pd_hooks_audit() to compare with. Under the setup lock. */
void pd_hooks_take_fingerprint(void);

#endif
