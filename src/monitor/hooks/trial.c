/* SPDX-License-Identifier: MIT */
/* The hooks' self-test: real calls, made the way a program makes them. */
#include <stdio.h>
#include <sys/mman.h>
#include <sys/shm.h>

#include "monitor/hooks/patch.h"
#include "os/error.h"
#include "os/process.h"
#include "os/syscall.h"

/* Above glibc's largest mmap threshold: freeing less would move it, and change the host's heap. */
#define LARGE_BLOCK ((size_t)33 << 20)
enum { LIBRARY_NAME_SIZE = 64 };

/* The last verdict. It is written under the setup lock and read without, at worst half updated. */
static const char *_Atomic gap_what;
static _Atomic uintptr_t gap_code;

static const char no_memory[] = "the hooks could not be tested, for lack of memory; raise "
                                "RLIMIT_AS, or RLIMIT_MEMLOCK if the program calls mlockall()";

#define GAP_IN(function) ((struct pd_gap){#function, (uintptr_t)(function)})

/* The calls that the hooks saw from this thread since the last time. */
static uint32_t take_seen(void)
{
    return atomic_exchange(&pd_state()->trial_seen, 0);
}

static bool saw(long nr)
{
    return take_seen() & pd_call_bit(nr);
}

static struct pd_gap try_page(void *page, size_t size)
{
    if (!saw(SYS_mmap))
        return GAP_IN(mmap);
    mprotect(page, size, PROT_READ);
    if (!saw(SYS_mprotect))
        return GAP_IN(mprotect);
    madvise(page, size, MADV_DONTNEED);
    if (!saw(SYS_madvise))
        return GAP_IN(madvise);
    posix_madvise(page, size, POSIX_MADV_NORMAL);
    if (!saw(SYS_madvise))
        return GAP_IN(posix_madvise);
    syscall(SYS_madvise, page, size, MADV_DONTNEED);
    if (!saw(SYS_madvise))
        return (struct pd_gap){"syscall()", (uintptr_t)syscall};
    mremap(page, size, size, 0);
    if (!saw(SYS_mremap))
        return GAP_IN(mremap);
    /* These two fail, and so leave nothing behind, but they take the same way to the kernel. */
    shmat(-1, NULL, 0);
    if (!saw(SYS_shmat))
        return GAP_IN(shmat);
    shmdt(page);
    return saw(SYS_shmdt) ? (struct pd_gap){0} : GAP_IN(shmdt);
}

static struct pd_gap try_calls(void)
{
    const size_t size = pd_page_mask() + 1;
    take_seen();
    void *const page = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED)
        return (struct pd_gap){.what = no_memory};
    const struct pd_gap missed = try_page(page, size);
    munmap(page, size);
    return missed.what || saw(SYS_munmap) ? missed : GAP_IN(munmap);
}

/* An allocator that keeps its memory shows nothing. One that takes or drops some unseen, does. */
static struct pd_gap allocator_leak(void)
{
    const size_t pages_before = pd_virtual_pages();
    take_seen();
    char *volatile block = malloc(LARGE_BLOCK);
    if (!block)
        return (struct pd_gap){.what = no_memory};
    const bool grew = pd_virtual_pages() >= pages_before + LARGE_BLOCK / 2 / (pd_page_mask() + 1);
    const bool took_unseen = grew && !take_seen();
    const uintptr_t page = pd_pages((uintptr_t)block + LARGE_BLOCK / 2, 1).start;
    *(volatile char *)page = 1;
    take_seen();
    free(block);
    unsigned char resident = 0;
    pd_syscall_sure(SYS_mincore, page, 1, &resident);
    const bool seen = !took_unseen && (resident & 1 || take_seen());
    return (struct pd_gap){seen ? NULL : "the allocator", (uintptr_t)malloc};
}

static struct pd_gap find_leak(void)
{
    /* By looking: any call of brk, even one that only asks, races with another thread's malloc. */
    const struct pd_gap gap = pd_hooks_break_gap();
    if (gap.what)
        return gap;
    if (!pd_hooks_have_site(SYS_munmap, true) || !pd_hooks_have_site(SYS_mmap, true))
        return (struct pd_gap){.what = "the dynamic loader"};
    return allocator_leak();
}

/* The library is the one that has the function, or to which a jump at its start leads. */
static void note_gap(struct pd_gap gap)
{
    struct pd_jump jump;
    if (pd_hooks_in_libc(gap.function) && pd_arch_find_jump((uint8_t *)gap.function, &jump))
        gap.function = pd_patch_follow(jump.target, 0);
    atomic_store(&gap_code, pd_hooks_in_libc(gap.function) ? 0 : gap.function);
    atomic_store(&gap_what, gap.what);
}

void pd_hooks_explain(uint32_t alerts, char *text, size_t size)
{
    char library[LIBRARY_NAME_SIZE] = "";
    const uintptr_t code = atomic_load(&gap_code);
    if (code && pd_object_name_at(code, library, sizeof library) && !library[0])
        snprintf(library, sizeof library, "the program's own code");
    pd_make_printable(library);
    const char *const what = atomic_load(&gap_what);
    if (!what || !(alerts & (PD_ALERT_HOOKS_LEAK | PD_ALERT_HOOKS_BROKEN)))
        snprintf(text, size,
                 "a library is patching libc, or has left its code writable; if that lasts, switch "
                 "the library's memory hooks off");
    else if (what == no_memory)
        snprintf(text, size, "%s", what);
    else if (library[0])
        snprintf(text, size,
                 "%s gets past the hooks, by way of %s; run without that, or switch its memory "
                 "hooks off",
                 what, library);
    else
        snprintf(text, size,
                 "%s gets past the hooks, since its code has been changed or is not recognised; "
                 "run without whatever patches libc",
                 what);
}

void pd_hooks_try(bool again)
{
    struct pd_state *const state = pd_state();
    const int saved = errno;
    /* In this order, some bit is always up, and doubt that comes during the trial is kept. */
    atomic_fetch_or(&pd_alert.bits, PD_ALERT_HOOKS_ON_TRIAL);
    atomic_fetch_and(&pd_alert.bits, ~(uint32_t)(PD_ALERT_HOOKS_DOUBTED | PD_ALERT_HOOKS_LEAK |
                                                 PD_ALERT_HOOKS_BROKEN));
    pd_hooks_repair(again);
    pd_hooks_memorise();
    atomic_store(&state->trial_thread, pd_syscall_sure(SYS_gettid));
    const struct pd_gap missed = try_calls();
    const struct pd_gap gap = missed.what ? missed : find_leak();
    atomic_store(&state->trial_thread, 0);
    note_gap(gap);

    uint32_t verdict = missed.what ? PD_ALERT_HOOKS_BROKEN : gap.what ? PD_ALERT_HOOKS_LEAK : 0;
    if (atomic_load(&atomic_load(&pd_hooks.link)->text_writable))
        verdict |= PD_ALERT_HOOKS_DOUBTED;
    atomic_fetch_or(&pd_alert.bits, verdict);
    errno = saved;
}
