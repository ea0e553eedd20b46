/* SPDX-License-Identifier: MIT */
/* The list of hooked calls, and the data that links libc's patched code to their handler. */
#ifndef PD_MONITOR_HOOKS_LINK_H
#define PD_MONITOR_HOOKS_LINK_H

#include <sys/syscall.h>

#include "os/wiped.h"

#define PD_SYS_process_madvise 440 /* on every CPU; not every libc's headers have it */

/* The search of libc's code and the trampolines go by this list. calls.c has a case for each. */
#define PD_HOOKED_CALLS                                                                            \
    SYS_mmap, SYS_munmap, SYS_mremap, SYS_madvise, SYS_brk, SYS_shmat, SYS_shmdt, SYS_mprotect,    \
        SYS_remap_file_pages, PD_SYS_process_madvise, SYS_ftruncate, SYS_truncate, SYS_fallocate
#define PD_QUOTE_(...) #__VA_ARGS__
#define PD_QUOTE(...) PD_QUOTE_(__VA_ARGS__)
#define PD_HOOKED_CALLS_TEXT PD_QUOTE(PD_HOOKED_CALLS) /* for the assembler */

/* A bit of its own for each hooked call, and 0 for any other. */
uint32_t pd_call_bit(long nr);

/* A system call, as the trampoline passes it. */
struct pd_call {
    long nr;
    unsigned long args[6];
};

/* Makes the call, and returns the kernel's value. */
typedef long pd_handler(const struct pd_call *call);

/* A site is an instruction in libc that leads to a memory call, and that a jump can replace. */
struct pd_site {
    uint8_t *at;
    int32_t nr;    /* PD_ANY_CALL in syscall() */
    uint32_t jump; /* its first four bytes once redirected, to tell our jump from another's */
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
 * A site can be redirected only once. So a second copy of pindown in the process finds the first
 * copy's link through an ELF note, and puts its own handler in front. Copies of any version share
 * this layout, and those of pd_call and pd_site.
 */
struct pd_hook_link {
    pd_handler *_Atomic handler; /* the trampoline calls it; NULL: this copy has patched nothing */
    struct pd_span libc_text;
    _Atomic uint32_t text_writable; /* by somebody else, who may be patching it right now */
    _Atomic uint32_t site_count;
    struct pd_site sites[PD_MAX_SITES];
};

/* This copy's link, whose handler its trampolines call. */
extern struct pd_hook_link pd_own_link;
/* The link that an ELF note segment names, or NULL. */
struct pd_hook_link *pd_link_in_notes(uintptr_t at, size_t size);

/* A forked child keeps this, since it keeps the patched code. */
struct pd_hooks {
    struct pd_hook_link *_Atomic link; /* the one in force, once our handler is in it */
    pd_handler *_Atomic next;          /* an earlier copy's handler, which makes the call */
    _Atomic size_t default_huge_page;  /* 0: not known */
};
extern struct pd_hooks pd_hooks;

/* A forked child finds this zero, so its hooks do nothing until it opens or uses a cache. */
struct pd_hook_mode {
    _Atomic bool active;         /* a client exists */
    _Atomic bool repairing;      /* we are writing to libc's code, so other libraries must wait */
    _Atomic uint32_t calls_seen; /* pd_call_bit() of each call that the self-test has made */
    _Atomic long self_tester;    /* the id of the thread that runs the self-test, or 0 */
};
extern struct pd_wiped pd_hook_mode_ __attribute__((visibility("hidden")));

static inline struct pd_hook_mode *pd_hook_mode(void)
{
    return pd_wiped(&pd_hook_mode_);
}

#endif
