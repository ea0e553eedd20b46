/* SPDX-License-Identifier: MIT */
/*
 * Redirects the system calls inside libc and the loader. Interposing symbols would miss what libc
 * calls itself, such as the munmap inside free.
 *
 * UCX, Open MPI and libfabric overwrite the same functions with jumps to their own, which then use
 * syscall(), and so reach our hooks all the same. The self-test shows that for every call but brk
 * and sbrk. Those two cannot be tested while other threads allocate, and some versions of UCX make
 * them without libc. So there we wrap the other library's jump.
 */
#include "monitor/hooks/install.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <unistd.h>

#include "monitor/hooks/calls.h"
#include "monitor/hooks/hooks.h"
#include "monitor/hooks/patch.h"
#include "os/error.h"
#include "os/huge_pages.h"
#include "os/process.h"
#include "os/signals.h"

struct process {
    struct pd_object libc, loader;
    struct pd_hook_link *link; /* of a copy that has patched already */
};

/* The setup lock guards it. It is kept so that no get waits for the loader to list it again. */
static struct pd_object libc;
/* libc's own brk() and sbrk(). */
static uint8_t *_Atomic libc_brk, *_Atomic libc_sbrk;

static int inspect_object(struct dl_phdr_info *info, size_t size, void *ctx)
{
    (void)size;
    struct process *const process = ctx;
    for (const ElfW(Phdr) *h = info->dlpi_phdr; h < info->dlpi_phdr + info->dlpi_phnum; h++) {
        if (h->p_type != PT_NOTE || h->p_align > 4)
            continue;
        struct pd_hook_link *const link =
            pd_link_in_notes(info->dlpi_addr + h->p_vaddr, h->p_filesz);
        if (link && atomic_load(&link->handler))
            process->link = link;
    }
    const char *const name = pd_object_name(info);
    if (strcmp(name, "libc.so.6") == 0)
        process->libc = pd_object_read(info);
    else if (strncmp(name, "ld-linux", strlen("ld-linux")) == 0)
        process->loader = pd_object_read(info);
    return 0;
}

void pd_hooks_prepare(void)
{
    if (atomic_load(&libc_sbrk))
        return;
    /* Without libdl the lookup fails. The linked symbols are right unless they are interposed. */
    uint8_t *const own_brk = pd_libc_function("brk"), *const own_sbrk = pd_libc_function("sbrk");
    atomic_store(&libc_brk, own_brk ? own_brk : (uint8_t *)(uintptr_t)brk);
    atomic_store(&libc_sbrk, own_sbrk ? own_sbrk : (uint8_t *)(uintptr_t)sbrk);
}

bool pd_hooks_in_libc(uintptr_t code)
{
    return pd_span_overlaps(atomic_load(&pd_hooks.link)->libc_text,
                            (struct pd_span){code, code + 1});
}

/* False if the function does not start with a jump, or if that jump is one of our sites. */
static bool find_their_jump(uint8_t *function, struct pd_jump *jump)
{
    if (!pd_hooks_in_libc((uintptr_t)function) || !pd_arch_find_jump(function, jump) ||
        pd_hooks_in_libc(jump->target))
        return false;
    const struct pd_hook_link *const link = atomic_load(&pd_hooks.link);
    for (uint32_t i = 0; i < link->site_count; i++)
        if (link->sites[i].at == jump->at && pd_arch_is_intact(&link->sites[i]))
            return false;
    return true;
}

/*
 * On arm64, a library that has overwritten a function's first instruction has taken the branch
 * protection off its page, and would crash if a write of ours put that back.
 */
static void keep_protection_off(void)
{
    const uintptr_t functions[] = {(uintptr_t)mmap,
                                   (uintptr_t)munmap,
                                   (uintptr_t)mremap,
                                   (uintptr_t)madvise,
                                   (uintptr_t)shmat,
                                   (uintptr_t)shmdt,
                                   (uintptr_t)atomic_load(&libc_brk),
                                   (uintptr_t)atomic_load(&libc_sbrk)};
    for (size_t i = 0; i < sizeof functions / sizeof *functions; i++) {
        struct pd_jump jump;
        if (pd_span_overlaps(libc.text, (struct pd_span){functions[i], functions[i] + 1}) &&
            pd_arch_find_jump((uint8_t *)functions[i], &jump) && (uintptr_t)jump.at == functions[i])
            libc.properties = (struct pd_span){0, 0};
    }
}

static void wrap_their_jump(uint8_t *function, uintptr_t around)
{
    struct pd_jump jump;
    /* If this fails, the self-test reports that the function bypasses the hooks. */
    if (find_their_jump(function, &jump) && pd_patch_follow(jump.target, around) != around)
        pd_patch_wrap(&libc, jump, around);
}

bool pd_hooks_have_site(long nr, bool in_loader)
{
    const struct pd_hook_link *const link = atomic_load(&pd_hooks.link);
    for (const struct pd_site *site = link->sites; site < link->sites + link->site_count; site++)
        if (site->nr == nr && site->in_loader == in_loader && pd_arch_is_intact(site))
            return true;
    return false;
}

bool pd_hooks_see_truncation(void)
{
    return pd_hooks_have_site(SYS_ftruncate, false) && pd_hooks_have_site(SYS_truncate, false) &&
           pd_hooks_have_site(SYS_fallocate, false);
}

static bool is_hooked(uint8_t *function, uintptr_t around, bool if_untouched)
{
    struct pd_jump jump;
    return find_their_jump(function, &jump) ? pd_patch_follow(jump.target, around) == around
                                            : if_untouched;
}

struct pd_bypass pd_hooks_brk_bypass(void)
{
    uint8_t *const brk_code = atomic_load(&libc_brk), *const sbrk_code = atomic_load(&libc_sbrk);
    if (!is_hooked(brk_code, (uintptr_t)pd_around_brk, pd_hooks_have_site(SYS_brk, false)))
        return (struct pd_bypass){"brk", (uintptr_t)brk_code};
    if (!is_hooked(sbrk_code, (uintptr_t)pd_around_sbrk, true))
        return (struct pd_bypass){"sbrk", (uintptr_t)sbrk_code};
    return (struct pd_bypass){0};
}

static int patch(const struct process *process)
{
    struct pd_hook_link *const link = &pd_own_link;
    if (!atomic_load(&link->handler)) {
        link->libc_text = process->libc.text;
        atomic_store(&link->handler, pd_hooks_handle);
    }
    long error = pd_patch_sites(link, &libc, false);
    if (!error && process->loader.text.end)
        error = pd_patch_sites(link, &process->loader, true);
    pd_sync_cores();
    if (error)
        return pindown_fail(-ENOSYS, "libc cannot be patched: %s", pd_strerror(error));
    atomic_store(&pd_hooks.link, link);
    return 0;
}

static void join(struct pd_hook_link *link)
{
    atomic_store(&pd_hooks.next, atomic_load(&link->handler));
    atomic_store(&link->handler, pd_hooks_handle);
    atomic_store(&pd_hooks.link, link);
}

/* It runs inside dl_iterate_phdr() only to hold that lock, which all copies of pindown share. */
static int install(struct dl_phdr_info *unused, size_t size, void *result)
{
    (void)unused, (void)size;
    int *const error = result;
    struct process process = {0};
    dl_iterate_phdr(inspect_object, &process);
    libc = process.libc;
    keep_protection_off();
    if (pd_under_valgrind())
        *error = pindown_fail(-ENOSYS, "valgrind does not always run patched code");
    else if (!process.libc.text.end)
        *error = pindown_fail(-ENOSYS, "the hooks need glibc, linked dynamically");
    else if (process.link && process.link != &pd_own_link)
        join(process.link);
    else
        *error = patch(&process);
    return 1;
}

int pd_hooks_install(void)
{
    if (atomic_load(&pd_hooks.link))
        return 0;
    if (!pd_arch_reach())
        return pindown_fail(-ENOSYS, "there are no hooks for this CPU");
    atomic_store(&pd_hooks.default_huge_page, pd_default_huge_page());
    int error = 0;
    dl_iterate_phdr(install, &error);
    if (!error && !atomic_load(&pd_hooks.link))
        error = pindown_fail(-ENOSYS, "the loader lists no objects");
    return error;
}

void pd_hooks_repair(bool find_sites)
{
    /* This value of text_writable keeps other copies of pindown from repairing at the same time. */
    enum { BY_A_COPY = 2 };
    struct pd_hook_link *const link = atomic_load(&pd_hooks.link);
    struct pd_signals signals = {0};
    pd_hold_signals(&signals);
    /* Paired with the hook on mprotect(): we see that somebody is patching, or they wait for us. */
    atomic_store(&pd_hook_mode()->repairing, true);
    uint32_t writer = 0;
    if (atomic_compare_exchange_strong(&link->text_writable, &writer, BY_A_COPY)) {
        keep_protection_off();
        /* Open MPI may have hidden sites under its own jumps, and have removed those since. */
        if (find_sites && link == &pd_own_link)
            pd_patch_sites(link, &libc, false);
        wrap_their_jump(atomic_load(&libc_brk), (uintptr_t)pd_around_brk);
        wrap_their_jump(atomic_load(&libc_sbrk), (uintptr_t)pd_around_sbrk);
        pd_sync_cores();
        writer = BY_A_COPY;
        atomic_compare_exchange_strong(&link->text_writable, &writer, 0);
    }
    atomic_store(&pd_hook_mode()->repairing, false);
    pd_allow_signals(&signals);
}
