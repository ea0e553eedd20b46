/* SPDX-License-Identifier: MIT */
/*
 * Redirects the system calls inside libc and the loader. Interposing symbols would miss what libc
 * calls itself, such as the munmap inside free.
 */
#include <elf.h>
#include <link.h>
#include <string.h>
#include <sys/mman.h>

#include "monitor/hooks/arch.h"
#include "os/error.h"
#include "os/maps.h"
#include "os/process.h"
#include "os/syscall.h"
#include "os/uapi.h"

#define NOTE_NAME "pindown"
enum { NOTE_TYPE = 1, MAP_NO_REPLACE = 0x100000 };
#define ISLANDS_SIZE ((size_t)PD_MAX_SITES * PD_ISLAND_SIZE)

__attribute__((used)) struct pd_hook_link pd_own_link;

__asm__(".pushsection .note.pindown, \"a\", %note\n"
        ".balign 4\n"
        ".long 8, 4, 1\n"
        ".asciz \"" NOTE_NAME "\"\n"
        ".long pd_own_link - .\n"
        ".popsection\n");

struct text {
    struct pd_span span;
    int protection;
};

struct process {
    struct text libc, loader;
    struct pd_hook_link *link; /* of a copy that has patched already */
};

static struct pd_hook_link *link_in_notes(uintptr_t at, size_t size)
{
    for (const uintptr_t end = at + size; at + sizeof(ElfW(Nhdr)) <= end;) {
        const ElfW(Nhdr) *const note = (const void *)at;
        const uintptr_t name = at + sizeof *note;
        const uintptr_t value = pd_round_out(name, note->n_namesz, 3).end;
        at = pd_round_out(value, note->n_descsz, 3).end;
        if (at <= end && note->n_type == NOTE_TYPE && note->n_namesz == sizeof NOTE_NAME &&
            memcmp((const void *)name, NOTE_NAME, sizeof NOTE_NAME) == 0)
            return (struct pd_hook_link *)((intptr_t)value + *(const int32_t *)value);
    }
    return NULL;
}

static int inspect_object(struct dl_phdr_info *object, size_t size, void *ctx)
{
    (void)size;
    struct process *const process = ctx;
    struct text text = {.protection = pd_arch_text_protection(NULL, 0)};
    for (const ElfW(Phdr) *h = object->dlpi_phdr; h < object->dlpi_phdr + object->dlpi_phnum; h++) {
        const uintptr_t at = object->dlpi_addr + h->p_vaddr;
        if (h->p_type == PT_LOAD && h->p_flags == (PF_R | PF_X) && !text.span.end) {
            text.span = (struct pd_span){at, at + h->p_filesz};
        } else if (h->p_type == PT_GNU_PROPERTY) {
            text.protection = pd_arch_text_protection((const void *)at, h->p_filesz);
        } else if (h->p_type == PT_NOTE && h->p_align <= 4) {
            struct pd_hook_link *const link = link_in_notes(at, h->p_filesz);
            if (link && atomic_load(&link->handler))
                process->link = link;
        }
    }
    const char *const slash = object->dlpi_name ? strrchr(object->dlpi_name, '/') : NULL;
    const char *const name = slash ? slash + 1 : "";
    if (strcmp(name, "libc.so.6") == 0)
        process->libc = text;
    else if (strncmp(name, "ld-linux", strlen("ld-linux")) == 0)
        process->loader = text;
    return 0;
}

struct search {
    struct pd_span text;
    uintptr_t gap_start;
    uint8_t *islands;
};

static bool try_islands_at(struct search *search, uintptr_t addr)
{
    const long got = pd_syscall(SYS_mmap, addr, ISLANDS_SIZE, PROT_READ | PROT_WRITE,
                                MAP_PRIVATE | MAP_ANONYMOUS | (addr ? MAP_NO_REPLACE : 0), -1);
    if (pd_failed(got))
        return false;
    const struct pd_span all = pd_span_hull(search->text, pd_pages((uintptr_t)got, ISLANDS_SIZE));
    if (pd_span_len(all) < pd_arch_reach())
        search->islands = (uint8_t *)got;
    else
        pd_unmap((void *)got, ISLANDS_SIZE);
    return search->islands != NULL;
}

/* Tries the top of each gap: the heap grows into the bottom of one. */
static bool try_gap_below(void *ctx, const struct pd_vma *vma)
{
    struct search *const search = ctx;
    const uintptr_t addr = vma->span.start - pd_pages(0, ISLANDS_SIZE).end;
    const bool fits = addr >= search->gap_start;
    search->gap_start = vma->span.end;
    return vma->span.start < search->text.end + pd_arch_reach() &&
           !(fits && try_islands_at(search, addr));
}

static uint8_t *map_islands(struct pd_span text)
{
    const uintptr_t lowest = text.end > pd_arch_reach() ? text.end - pd_arch_reach() : 0;
    struct search search = {text, lowest + PD_MAX_PAGE, NULL};
    if (!try_islands_at(&search, 0))
        pd_maps_walk(-1, search.gap_start, try_gap_below, &search);
    return search.islands;
}

/* For a site that no one store can change. A thread that runs the pages waits while they move. */
static long redirect_in_copy(const struct pd_site *site, const uint8_t *island,
                             struct pd_span pages, int protection)
{
    const size_t len = pd_span_len(pages);
    const long copy =
        pd_syscall(SYS_mmap, 0, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    if (pd_failed(copy))
        return copy;
    memcpy((void *)copy, (const void *)pages.start, len);
    pd_arch_redirect((uint8_t *)copy + ((uintptr_t)site->at - pages.start), site, island);
    long result = pd_syscall(SYS_mprotect, copy, len, protection);
    if (!result)
        result = pd_syscall(SYS_mremap, copy, len, len, MREMAP_MAYMOVE | MREMAP_FIXED, pages.start);
    if (!pd_failed(result))
        return 0;
    pd_unmap((void *)copy, len);
    return result;
}

static long redirect(struct pd_site *site, const uint8_t *island, int protection)
{
    const struct pd_span pages = pd_pages((uintptr_t)site->at, sizeof(uint64_t));
    /* The code stays executable throughout: other threads are running it. */
    long error = pd_syscall(SYS_mprotect, pages.start, pd_span_len(pages), protection | PROT_WRITE);
    if (error)
        return error;
    const bool done = pd_arch_redirect(site->at, site, island);
    pd_syscall_sure(SYS_mprotect, pages.start, pd_span_len(pages), protection);
    if (!done)
        error = redirect_in_copy(site, island, pages, protection);
    site->jump = pd_site_code(site);
    return error;
}

static bool already_redirected(const struct pd_hook_link *link, const uint8_t *at)
{
    for (uint32_t i = 0; i < link->site_count; i++)
        if (link->sites[i].at == at)
            return true;
    return false;
}

/* Returns the first error. The sites that could be redirected stay so, and work. */
static long patch_object(struct pd_hook_link *link, struct text text, bool in_loader)
{
    uint8_t *const start = (uint8_t *)text.span.start, *const end = (uint8_t *)text.span.end;
    struct pd_site sites[PD_MAX_SITES], site = {.in_loader = in_loader};
    size_t count = 0;
    for (uint8_t *from = start; pd_arch_find_site(start, from, end, &site); from = site.at + 1) {
        if (link->site_count + count == PD_MAX_SITES)
            return -E2BIG;
        if (!already_redirected(link, site.at))
            sites[count++] = site;
    }
    if (count == 0)
        return 0;

    uint8_t *const islands = map_islands(text.span);
    if (!islands)
        return -ENOMEM;
    for (size_t i = 0; i < count; i++)
        pd_arch_write_island(islands + i * PD_ISLAND_SIZE, &sites[i]);
    long error = pd_syscall(SYS_mprotect, islands, ISLANDS_SIZE, PROT_READ | PROT_EXEC);
    const uint32_t before = link->site_count;
    if (!error)
        pd_sync_cores();
    for (size_t i = 0; i < count && !error; i++) {
        error = redirect(&sites[i], islands + i * PD_ISLAND_SIZE, text.protection);
        if (!error)
            link->sites[link->site_count++] = sites[i];
    }
    if (link->site_count == before)
        pd_unmap(islands, ISLANDS_SIZE);
    return error;
}

static int patch(const struct process *process)
{
    struct pd_hook_link *const link = &pd_own_link;
    if (!atomic_load(&link->handler)) {
        link->libc_text = process->libc.span;
        atomic_store(&link->handler, pd_hooks_handle);
    }
    long error = patch_object(link, process->libc, false);
    if (!error && process->loader.span.end)
        error = patch_object(link, process->loader, true);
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

/* A callback only so as to hold the loader's list lock, the one lock that all copies share. */
static int install(struct dl_phdr_info *unused, size_t size, void *result)
{
    (void)unused, (void)size;
    int *const error = result;
    struct process process = {0};
    dl_iterate_phdr(inspect_object, &process);
    if (pd_under_valgrind())
        *error = pindown_fail(-ENOSYS, "valgrind does not always run patched code");
    else if (!process.libc.span.end)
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
    int error = 0;
    dl_iterate_phdr(install, &error);
    if (!error && !atomic_load(&pd_hooks.link))
        error = pindown_fail(-ENOSYS, "the loader lists no objects");
    return error;
}
