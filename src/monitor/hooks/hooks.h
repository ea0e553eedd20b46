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
    _Atomic uint32_t site_count;
    struct pd_site sites[PD_MAX_SITES];
};

struct pd_hooks {
    struct pd_hook_link *_Atomic link; /* the one in force, once our handler is in it */
    pd_handler *_Atomic next;          /* an earlier copy's handler, which makes the call */
    _Atomic size_t default_huge_page;  /* 0: not known */
};

/* Calls that get past the hooks. */
struct pd_gap {
    const char *what;   /* NULL: there are none */
    uintptr_t function; /* where they start; 0 if that is not known */
};

/* calls.c: where every hooked call arrives. */
extern struct pd_hooks pd_hooks;
long pd_hooks_handle(const struct pd_call *call);
uint32_t pd_call_bit(long nr);

/* on_brk.c: hooks that run around another library's function, however that makes its call. */
int pd_around_brk(void *addr, int (*theirs)(void *addr));
void *pd_around_sbrk(intptr_t increment, void *(*theirs)(intptr_t increment));

/* audit.c */
/* Notes the code that the self-test is about to judge. Under the setup lock. */
void pd_hooks_memorise(void);
/* Raises doubt if that code has changed since. Safe on the event thread. */
void pd_hooks_audit(void);

/* install.c */
/* Before the setup lock, since it takes the loader's. */
void pd_hooks_prepare(void);
/* Does nothing the second time. Under the setup lock. */
int pd_hooks_install(void);
/*
 * Adapts the hooks to what other libraries have done to libc's code. find_sites is for code that
 * may have changed since the installation. Under the setup lock.
 */
void pd_hooks_repair(bool find_sites);
bool pd_hooks_in_libc(uintptr_t code);
/* Whether a site for the call is still in place. */
bool pd_hooks_have_site(long nr, bool in_loader);
/* Whichever of brk() and sbrk() would not reach a hook. */
struct pd_gap pd_hooks_break_gap(void);

/* trial.c */
/*
 * Sets the PD_ALERT_HOOKS_ bits from what real calls show. Under the setup lock. It leaves ON_TRIAL
 * up, for the caller to lower once it has dealt with what the hooks may have missed.
 */
void pd_hooks_try(bool again);
/* Says what the PD_ALERT_HOOKS_ bits stand for, which library is the cause, and what to do. */
void pd_hooks_explain(uint32_t alerts, char *text, size_t size);

#endif
