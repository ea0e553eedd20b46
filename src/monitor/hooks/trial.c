/* SPDX-License-Identifier: MIT */
/* The hooks' self-test: real calls, made the way a program makes them. */
#include <sys/mman.h>
#include <sys/shm.h>

#include "monitor/hooks/arch.h"
#include "os/process.h"
#include "os/syscall.h"

/* Above glibc's largest mmap threshold: freeing less would move it, and change the host's heap. */
#define LARGE_BLOCK ((size_t)33 << 20)
enum { LONGEST_PROLOGUE = 64 };

/* The calls that the hooks saw from this thread since the last time. */
static uint32_t take_seen(void)
{
    return atomic_exchange(&pd_state()->trial_seen, 0);
}

static bool saw(long nr)
{
    return take_seen() & pd_call_bit(nr);
}

static const char *try_page(void *page, size_t size)
{
    if (!saw(SYS_mmap))
        return "mmap";
    mprotect(page, size, PROT_READ);
    if (!saw(SYS_mprotect))
        return "mprotect";
    madvise(page, size, MADV_DONTNEED);
    if (!saw(SYS_madvise))
        return "madvise";
    posix_madvise(page, size, POSIX_MADV_NORMAL);
    if (!saw(SYS_madvise))
        return "posix_madvise";
    syscall(SYS_madvise, page, size, MADV_DONTNEED);
    if (!saw(SYS_madvise))
        return "syscall()";
    mremap(page, size, size, 0);
    if (!saw(SYS_mremap))
        return "mremap";
    /* These two fail, and so leave nothing behind, but they take the same way to the kernel. */
    shmat(-1, NULL, 0);
    if (!saw(SYS_shmat))
        return "shmat";
    shmdt(page);
    return saw(SYS_shmdt) ? NULL : "shmdt";
}

static const char *try_calls(void)
{
    const size_t size = pd_page_mask() + 1;
    take_seen();
    void *const page = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED)
        return "a page that could not be mapped for the test";
    const char *const missed = try_page(page, size);
    munmap(page, size);
    return missed || saw(SYS_munmap) ? missed : "munmap";
}

static const struct pd_site *intact_site(long nr, bool in_loader)
{
    const struct pd_hook_link *const link = atomic_load(&pd_hooks.link);
    for (const struct pd_site *site = link->sites; site < link->sites + link->site_count; site++)
        if (site->nr == nr && site->in_loader == in_loader && pd_site_code(site) == site->jump)
            return site;
    return NULL;
}

/* By looking: any call of brk, even one that only asks, races with another thread's malloc. */
static bool brk_is_hooked(void)
{
    const struct pd_site *const site = intact_site(SYS_brk, false);
    if (!site)
        return false;
    const uintptr_t prologue = (uintptr_t)site->at - (uintptr_t)brk;
    return prologue == 0 || prologue > LONGEST_PROLOGUE ||
           !pd_arch_is_diverted(site->at - prologue);
}

/* An allocator that keeps its memory shows nothing. One that takes or drops some unseen, does. */
static const char *allocator_leak(void)
{
    const size_t pages_before = pd_virtual_pages();
    take_seen();
    char *volatile block = malloc(LARGE_BLOCK);
    if (!block)
        return "for all that a test with no memory can tell, the allocator";
    const bool grew = pd_virtual_pages() >= pages_before + LARGE_BLOCK / 2 / (pd_page_mask() + 1);
    const bool took_unseen = grew && !take_seen();
    const uintptr_t page = pd_pages((uintptr_t)block + LARGE_BLOCK / 2, 1).start;
    *(volatile char *)page = 1;
    take_seen();
    free(block);
    unsigned char resident = 0;
    pd_syscall_sure(SYS_mincore, page, 1, &resident);
    return !took_unseen && (resident & 1 || take_seen()) ? NULL : "the allocator";
}

static const char *find_leak(void)
{
    if (!brk_is_hooked())
        return "brk";
    if (!intact_site(SYS_munmap, true) || !intact_site(SYS_mmap, true))
        return "the dynamic loader";
    return allocator_leak();
}

const char *pd_hooks_try(void)
{
    struct pd_state *const state = pd_state();
    const int saved = errno;
    /* In this order, some bit is always up, and doubt that comes during the trial is kept. */
    atomic_fetch_or(&pd_alert.bits, PD_ALERT_HOOKS_ON_TRIAL);
    atomic_fetch_and(&pd_alert.bits, ~(uint32_t)(PD_ALERT_HOOKS_DOUBTED | PD_ALERT_HOOKS_LEAK |
                                                 PD_ALERT_HOOKS_BROKEN));
    pd_hooks_memorise();
    atomic_store(&state->trial_thread, pd_syscall_sure(SYS_gettid));
    const char *const missed = try_calls();
    const char *const leak = missed ? NULL : find_leak();
    atomic_store(&state->trial_thread, 0);

    uint32_t verdict = missed ? PD_ALERT_HOOKS_BROKEN : leak ? PD_ALERT_HOOKS_LEAK : 0;
    if (atomic_load(&atomic_load(&pd_hooks.link)->text_writable))
        verdict |= PD_ALERT_HOOKS_DOUBTED;
    atomic_fetch_or(&pd_alert.bits, verdict);
    errno = saved;
    return missed ? missed : leak;
}
