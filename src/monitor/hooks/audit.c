/* SPDX-License-Identifier: MIT */
/*
 * Notices when another library has patched libc. The hook on mprotect() sees most of them before
 * they write. The audit catches the rest afterwards: those that write through /proc/self/mem, or
 * call mprotect() without libc. It runs at each event, at each miss in a new mapping, and at each
 * hit on SysV or file memory that relies on the hooks. Any other hit looks at the canary alone.
 */
#include "monitor/hooks/audit.h"

#include <sys/mman.h>
#include <sys/shm.h>
#include <unistd.h>

#include "monitor/alert.h"
#include "monitor/hooks/hooks.h"
#include "monitor/hooks/link.h"

static _Atomic uint64_t recorded; /* 0 before the first self-test */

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

void pd_hooks_take_fingerprint(void)
{
    atomic_store(&pd_alert.canary, (const void *)(uintptr_t)munmap);
    atomic_fetch_xor(&pd_alert.canary_value, pd_canary_change());
    atomic_store(&recorded, fingerprint(atomic_load(&pd_hooks.link)));
}

void pd_hooks_audit(void)
{
    const uint64_t expected = atomic_load(&recorded);
    if (expected && fingerprint(atomic_load(&pd_hooks.link)) != expected)
        pd_alert_raise(PD_ALERT_HOOKS_SUSPECT);
}
