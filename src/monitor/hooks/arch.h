/* SPDX-License-Identifier: MIT */
/*
 * What the patcher needs to know about a CPU. A hooked call travels from a site in libc, by a jump,
 * to an island: a few instructions that we have mapped within that jump's reach. The island goes on
 * to the trampoline, which saves the registers and calls the handler in pd_own_link.
 */
#ifndef PD_MONITOR_HOOKS_ARCH_H
#define PD_MONITOR_HOOKS_ARCH_H

#include "monitor/hooks/link.h"
#include "os/objects.h"

enum { PD_ISLAND_SIZE = 64 };

/* How far a site's jump reaches; 0 if this CPU has no hooks. */
size_t pd_arch_reach(void);
/* Finds the first site at or after from, and sets its at and nr. Reads only [start, end). */
bool pd_arch_find_site(uint8_t *start, uint8_t *from, const uint8_t *end, struct pd_site *site);
/* Writes the code that leads from the site to the trampoline. */
void pd_arch_write_island(uint8_t *island, const struct pd_site *site);
/*
 * Writes the site's jump at code, which is the site itself or its place in a copy that nobody runs.
 * It takes one store, so other threads may be running the site. False if one store cannot do it.
 */
bool pd_arch_redirect(uint8_t *code, const struct pd_site *site, const uint8_t *island);
/* The protection that the loader gave to an object's code; notes is its PT_GNU_PROPERTY, if any. */
int pd_arch_text_protection(const void *notes, size_t size);
/* Whether the site still leads to its island. */
bool pd_arch_is_intact(const struct pd_site *site);

/*
 * A uprobe takes over a function's first instruction. It runs that instruction as it is in the file
 * on disk, and puts the file's first byte back when it is removed. So a site that starts a function
 * moves on to the next instruction. That one has room only for a short jump, to a relay: a long
 * jump to the island, which we write into the padding between two functions nearby.
 */
enum { PD_RELAYED_SITE_AHEAD = 5 };
/* Moves the site, and returns the padding for its relay. NULL if it stays where it is. */
uint8_t *pd_arch_find_relay(const struct pd_object *object, struct pd_site *site);
/* Writes the relay, which nothing runs until the site is redirected to it. */
void pd_arch_write_relay(uint8_t *relay, const uint8_t *island);
/* False for a site that a breakpoint has taken over. */
bool pd_arch_can_redirect(const struct pd_site *site);

/* The jump with which another library has taken a function over. It can be redirected too. */
struct pd_jump {
    uint8_t *at;
    uintptr_t target;
};
bool pd_arch_find_jump(uint8_t *function, struct pd_jump *jump);

/* Code that calls around(first argument, theirs). Copies of any version share this layout. */
struct pd_wrapper {
    uint8_t code[32];
    uint64_t magic;
    uintptr_t around, theirs;
};
void pd_arch_write_wrapper(struct pd_wrapper *wrapper);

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
