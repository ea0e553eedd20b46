/* SPDX-License-Identifier: MIT */
/* What the patcher needs to know about a CPU. One file implements it for each. */
#ifndef PD_MONITOR_HOOKS_ARCH_H
#define PD_MONITOR_HOOKS_ARCH_H

#include "monitor/hooks/hooks.h"

enum { PD_ISLAND_SIZE = 64 };

/* The trampoline calls this one's handler. */
extern struct pd_hook_link pd_own_link;

/* How far a site's jump reaches; 0 if this CPU has no hooks. */
size_t pd_arch_reach(void);
/* Finds the first site at or after from, and sets its at and nr. Reads only [start, end). */
bool pd_arch_find_site(uint8_t *start, uint8_t *from, const uint8_t *end, struct pd_site *site);
/* Writes the code that leads from the site to the trampoline. */
void pd_arch_write_island(uint8_t *island, const struct pd_site *site);
/*
 * Writes the site's jump at code: the site itself, or its place in a copy that nobody runs. It is
 * one store, safe with other threads running the site. False if there can be no such store.
 */
bool pd_arch_redirect(uint8_t *code, const struct pd_site *site, const uint8_t *island);
/* The protection that the loader gave to an object's code; notes is its PT_GNU_PROPERTY, if any. */
int pd_arch_text_protection(const void *notes, size_t size);
/* Whether a function starts with a jump, as when another library has taken it over. */
bool pd_arch_is_diverted(const uint8_t *function);

/* An address as the kernel's memory calls see it. */
static inline uintptr_t pd_arch_untag(uintptr_t addr)
{
#ifdef __aarch64__
    return addr & UINTPTR_MAX >> 8;
#else
    return addr;
#endif
}

#endif
