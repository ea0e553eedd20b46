/* SPDX-License-Identifier: MIT */
/* Hooks on the memory calls of libc and the dynamic loader. They are never taken out again. */
#ifndef PD_MONITOR_HOOKS_H
#define PD_MONITOR_HOOKS_H

#include "monitor/state.h"

/* What the trampoline passes. */
struct pd_call {
    long nr;
    unsigned long args[6];
};

/* Makes the call, and returns the kernel's value. */
typedef long pd_handler(const struct pd_call *call);

/* An instruction that leads to a memory call, and that a jump can replace. */
struct pd_site {
    uint8_t *at;
    int32_t nr;    /* PD_ANY_CALL in syscall() */
    uint32_t jump; /* its first four bytes once redirected: a rival's jump has the same opcode */
    uint8_t in_loader;
};

static inline uint32_t pd_site_code(const struct pd_site *site)
{
    uint32_t code;
    __builtin_memcpy(&code, site->at, sizeof code);
    return code;
}

enum { PD_ANY_CALL = -1, PD_MAX_SITES = 48 };

/*
 * A site can be redirected only once, so a second copy of pindown finds the first one's link
 * through an ELF note and puts its handler in front. Copies of any version share this layout and
 * that of pd_call and pd_site.
 */
struct pd_hook_link {
    pd_handler *_Atomic handler; /* the trampoline calls it; NULL: this copy has patched nothing */
    struct pd_span libc_text;
    _Atomic uint32_t text_writable; /* by somebody else, who may be patching it right now */
    uint32_t site_count;
    struct pd_site sites[PD_MAX_SITES];
};

struct pd_hooks {
    struct pd_hook_link *_Atomic link; /* the one in force, once our handler is in it */
    pd_handler *_Atomic next;          /* an earlier copy's handler, which makes the call */
};

/* calls.c: all that runs under a hook. */
extern struct pd_hooks pd_hooks;
long pd_hooks_handle(const struct pd_call *call);
uint32_t pd_call_bit(long nr);

/* audit.c */
/* Notes the code that the self-test is about to judge. Under the setup lock. */
void pd_hooks_memorise(void);
/* Raises doubt if that code has changed since. Safe on the event thread. */
void pd_hooks_audit(void);

/* patch.c: does nothing the second time. Under the setup lock. */
int pd_hooks_install(void);

/*
 * trial.c: sets the PD_ALERT_HOOKS_ bits from what real calls show. Returns NULL if the hooks see
 * everything, and otherwise what gets past them. Under the setup lock. It leaves ON_TRIAL up, for
 * the caller to lower once it has dealt with what the hooks may have missed.
 */
const char *pd_hooks_try(void);

#endif
