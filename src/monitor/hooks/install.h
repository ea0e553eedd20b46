/* SPDX-License-Identifier: MIT */
/* What the self-test needs to know about the hooks that are installed. */
#ifndef PD_MONITOR_HOOKS_INSTALL_H
#define PD_MONITOR_HOOKS_INSTALL_H

#include <stdbool.h>
#include <stdint.h>

/* Calls that get past the hooks. */
struct pd_bypass {
    const char *what;   /* NULL: there are none */
    uintptr_t function; /* where they start; 0 if that is not known */
};

/*
 * Adapts the hooks to what other libraries have done to libc's code. Set find_sites if that code
 * may have changed since the installation. Call it under the setup lock.
 */
void pd_hooks_repair(bool find_sites);
bool pd_hooks_in_libc(uintptr_t code);
/* Whether a site for the call is still in place. */
bool pd_hooks_have_site(long nr, bool in_loader);
/* Names brk() or sbrk(), if one of them would not reach a hook. */
struct pd_bypass pd_hooks_brk_bypass(void);

#endif
