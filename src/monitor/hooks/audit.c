/* SPDX-License-Identifier: MIT */
/*
 * The mprotect hook notices most rivals before they write. This catches the rest, after the fact:
 * those that write through /proc/self/mem, or make the system call themselves. It runs at each
 * event, each miss in a new mapping, and each hit on memory that only the hooks guard under "auto".
 * Any other hit looks at the canary alone.
 */
#include <sys/mman.h>
#include <sys/shm.h>
#include <unistd.h>

#include "monitor/hooks/hooks.h"

static _Atomic uint64_t memorised;

static uint64_t mix(uint64_t hash, uintptr_t code)
{
    uint64_t word;
    __builtin_memcpy(&word, (const void *)code, sizeof word);
    return (hash << 5 | hash >> 59) + word;
}

static uint64_t fingerprint(const struct pd_hook_link *link)
{
    const uintptr_t entries[] = {(uintptr_t)mmap,    (uintptr_t)munmap, (uintptr_t)mremap,
                                 (uintptr_t)madvise, (uintptr_t)brk,    (uintptr_t)shmat,
                                 (uintptr_t)shmdt,   (uintptr_t)sbrk};
    uint64_t hash = 0;
    for (size_t i = 0; i < sizeof entries / sizeof *entries; i++)
        hash = mix(hash, entries[i]);
    for (uint32_t i = 0, count = link->site_count; i < count; i++)
        hash = mix(hash, (uintptr_t)link->sites[i].at);
    return hash ? hash : 1;
}

void pd_hooks_memorise(void)
{
    atomic_store(&pd_alert.canary, (const void *)(uintptr_t)munmap);
    atomic_fetch_xor(&pd_alert.canary_value, pd_canary_change());
    atomic_store(&memorised, fingerprint(atomic_load(&pd_hooks.link)));
}

void pd_hooks_audit(void)
{
    const uint64_t expected = atomic_load(&memorised);
    if (expected && fingerprint(atomic_load(&pd_hooks.link)) != expected)
        atomic_fetch_or(&pd_alert.bits, PD_ALERT_HOOKS_DOUBTED);
}
