/* SPDX-License-Identifier: MIT */
/*
 * What the monitor needs from the hooks on the memory calls of libc and the dynamic loader. Hooks
 * are never taken out again.
 */
#ifndef PD_MONITOR_HOOKS_HOOKS_H
#define PD_MONITOR_HOOKS_HOOKS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Call it before taking the setup lock, since it takes the loader's lock. */
void pd_hooks_prepare(void);

/* Call this group under the setup lock. */

/* Does nothing the second time. */
int pd_hooks_install(void);
/* Hooks notify nodes only while they are active. They are inactive in a forked child. */
void pd_hooks_set_active(bool active);
/* Adapts the hooks to libc's code as it is now, and sets their alerts from what real calls show. */
void pd_hooks_self_test(void);
bool pd_hooks_were_tested(void);

/* This group needs no lock. */

/* Makes the hooks suspect if libc has changed since the self-test. It is safe on any thread. */
void pd_hooks_audit(void);
/* Whether somebody else has made libc's code writable, and may be patching it right now. */
bool pd_hooks_libc_is_writable(void);
/* False on arm64 from glibc 2.41 on, or if pindown 1.0 has patched libc. Install hooks first. */
bool pd_hooks_see_truncation(void);
/* Says what the hooks' alerts mean, which library is the cause, and what to do. */
void pd_hooks_explain(uint32_t alerts, char *text, size_t size);
/* These count the hooked calls of madvise(MADV_FREE). */
uint32_t pd_hooks_lazy_frees_begun(void);
uint32_t pd_hooks_lazy_frees_ended(void);

#endif
