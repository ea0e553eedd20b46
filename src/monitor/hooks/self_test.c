/* SPDX-License-Identifier: MIT */
/* The hooks' self-test: real calls, made the way a program makes them. */
#include <stdio.h>
#include <sys/mman.h>
#include <sys/shm.h>

#include "monitor/alert.h"
#include "monitor/hooks/audit.h"
#include "monitor/hooks/hooks.h"
#include "monitor/hooks/install.h"
#include "monitor/hooks/patch.h"
#include "monitor/notify.h"
#include "os/error.h"
#include "os/process.h"
#include "os/syscall.h"

/* Above glibc's largest mmap threshold. To free less would move that, and change the heap. */
#define LARGE_BLOCK ((size_t)33 << 20)
enum { LIBRARY_NAME_SIZE = 64 };

static bool tested; /* the setup lock guards it */
/* The last result. It is read with no lock, so at worst a message mixes two results. */
static const char *_Atomic bypass_what;
static _Atomic uintptr_t bypass_code;

static const char no_memory[] = "the hooks could not be tested, for lack of memory; raise "
                                "RLIMIT_AS, or RLIMIT_MEMLOCK if the program calls mlockall()";

#define BYPASS_IN(function) ((struct pd_bypass){#function, (uintptr_t)(function)})

/* The calls that the hooks saw from this thread since the last time. */
static uint32_t take_seen(void)
{
    return atomic_exchange(&pd_hook_mode()->calls_seen, 0);
}

static bool saw(long nr)
{
    return take_seen() & pd_call_bit(nr);
}

static struct pd_bypass try_page(void *page, size_t size)
{
    if (!saw(SYS_mmap))
        return BYPASS_IN(mmap);
    mprotect(page, size, PROT_READ);
    if (!saw(SYS_mprotect))
        return BYPASS_IN(mprotect);
    madvise(page, size, MADV_DONTNEED);
    if (!saw(SYS_madvise))
        return BYPASS_IN(madvise);
    posix_madvise(page, size, POSIX_MADV_NORMAL);
    if (!saw(SYS_madvise))
        return BYPASS_IN(posix_madvise);
    syscall(SYS_madvise, page, size, MADV_DONTNEED);
    if (!saw(SYS_madvise))
        return (struct pd_bypass){"syscall()", (uintptr_t)syscall};
    mremap(page, size, size, 0);
    if (!saw(SYS_mremap))
        return BYPASS_IN(mremap);
    /* These two fail, and so leave nothing behind, but they pass through the hooks all the same. */
    shmat(-1, NULL, 0);
    if (!saw(SYS_shmat))
        return BYPASS_IN(shmat);
    shmdt(page);
    return saw(SYS_shmdt) ? (struct pd_bypass){0} : BYPASS_IN(shmdt);
}

static struct pd_bypass try_calls(void)
{
    const size_t size = pd_page_mask() + 1;
    take_seen();
    void *const page = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED)
        return (struct pd_bypass){.what = no_memory};
    const struct pd_bypass missed = try_page(page, size);
    munmap(page, size);
    return missed.what || saw(SYS_munmap) ? missed : BYPASS_IN(munmap);
}

/* Fails if malloc() maps memory, or free() releases some, and no hook sees a call. */
static struct pd_bypass try_allocator(void)
{
    const size_t pages_before = pd_virtual_pages();
    take_seen();
    char *volatile block = malloc(LARGE_BLOCK);
    if (!block)
        return (struct pd_bypass){.what = no_memory};
    const bool grew = pd_virtual_pages() >= pages_before + LARGE_BLOCK / 2 / (pd_page_mask() + 1);
    const bool took_unseen = grew && !take_seen();
    const uintptr_t page = pd_pages((uintptr_t)block + LARGE_BLOCK / 2, 1).start;
    *(volatile char *)page = 1;
    take_seen();
    free(block);
    unsigned char resident = 0;
    pd_syscall_sure(SYS_mincore, page, 1, &resident);
    const bool seen = !took_unseen && (resident & 1 || take_seen());
    return (struct pd_bypass){seen ? NULL : "the allocator", (uintptr_t)malloc};
}

static struct pd_bypass find_bypass(void)
{
    /* This reads brk()'s code: any call of it, even a query, races with another thread's malloc. */
    const struct pd_bypass bypass = pd_hooks_brk_bypass();
    if (bypass.what)
        return bypass;
    if (!pd_hooks_have_site(SYS_munmap, true) || !pd_hooks_have_site(SYS_mmap, true))
        return (struct pd_bypass){.what = "the dynamic loader"};
    return try_allocator();
}

/* The library to blame is the one that has the function, or that a jump at its start leads to. */
static void record_result(struct pd_bypass bypass)
{
    struct pd_jump jump;
    if (pd_hooks_in_libc(bypass.function) && pd_arch_find_jump((uint8_t *)bypass.function, &jump))
        bypass.function = pd_patch_follow(jump.target, 0);
    atomic_store(&bypass_code, pd_hooks_in_libc(bypass.function) ? 0 : bypass.function);
    atomic_store(&bypass_what, bypass.what);
}

void pd_hooks_explain(uint32_t alerts, char *text, size_t size)
{
    char library[LIBRARY_NAME_SIZE] = "";
    const uintptr_t code = atomic_load(&bypass_code);
    if (code && pd_object_name_at(code, library, sizeof library) && !library[0])
        snprintf(library, sizeof library, "the program's own code");
    pd_make_printable(library);
    const char *const what = atomic_load(&bypass_what);
    if (!what || !(alerts & (PD_ALERT_HOOKS_BYPASSED | PD_ALERT_HOOKS_BROKEN)))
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

static uint32_t run(void)
{
    atomic_store(&pd_hook_mode()->self_tester, pd_syscall_sure(SYS_gettid));
    const struct pd_bypass missed = try_calls();
    const struct pd_bypass bypass = missed.what ? missed : find_bypass();
    atomic_store(&pd_hook_mode()->self_tester, 0);
    record_result(bypass);
    return missed.what ? PD_ALERT_HOOKS_BROKEN : bypass.what ? PD_ALERT_HOOKS_BYPASSED : 0;
}

void pd_hooks_self_test(void)
{
    const int saved = errno;
    /* In this order some alert is always raised, and one that comes during the test is kept. */
    pd_alert_raise(PD_ALERT_HOOKS_IN_TEST);
    pd_alert_clear(PD_ALERTS_OF_HOOKS);
    pd_hooks_repair(tested);
    pd_hooks_take_fingerprint();
    const uint32_t verdict = run();
    pd_alert_raise(verdict | (pd_hooks_libc_is_writable() ? PD_ALERT_HOOKS_SUSPECT : 0));
    /* Pages that only the hooks were monitoring may have gone while those were suspect. */
    if (tested)
        pd_notify_matching(pd_both(PD_WHERE(notified, true), PD_WHERE(in_uffd, false)));
    tested = true;
    pd_alert_clear(PD_ALERT_HOOKS_IN_TEST);
    errno = saved;
}

bool pd_hooks_were_tested(void)
{
    return tested;
}
