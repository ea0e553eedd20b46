/* SPDX-License-Identifier: MIT */
#include "monitor/hooks/patch.h"

#include <string.h>
#include <sys/mman.h>

#include "os/maps.h"
#include "os/process.h"
#include "os/syscall.h"
#include "os/uapi.h"

#define ISLANDS_SIZE ((size_t)PD_MAX_SITES * PD_ISLAND_SIZE)
#define WRAPPER_MAGIC 0x316e776f646e6970U /* "pindown1" */

struct search {
    struct pd_span text;
    uintptr_t gap_start;
    uint8_t *islands;
};

static bool try_islands_at(struct search *search, uintptr_t addr)
{
    const long got = pd_syscall(SYS_mmap, addr, ISLANDS_SIZE, PROT_READ | PROT_WRITE,
                                MAP_PRIVATE | MAP_ANONYMOUS | (addr ? MAP_FIXED_NOREPLACE : 0), -1);
    if (pd_failed(got))
        return false;
    const struct pd_span all = pd_span_hull(search->text, pd_pages((uintptr_t)got, ISLANDS_SIZE));
    if (pd_span_len(all) < pd_arch_reach())
        search->islands = (uint8_t *)got;
    else
        pd_unmap((void *)got, ISLANDS_SIZE);
    return search->islands != NULL;
}

/* Tries the top of each gap between mappings, since the heap may grow into the bottom of one. */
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

/*
 * For a site that one store cannot change. This patches a copy of its pages, and moves the copy
 * over them. The kernel makes any thread that runs those pages wait during the move.
 */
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

static int protection_of(const struct pd_object *object)
{
    return pd_arch_text_protection((const void *)object->properties.start,
                                   pd_span_len(object->properties));
}

/* relay is NULL for a site that jumps straight to its island. */
static long redirect(const struct pd_object *object, struct pd_site *site, uint8_t *relay,
                     const uint8_t *island)
{
    const int protection = protection_of(object);
    const struct pd_span pages = pd_pages((uintptr_t)site->at, sizeof(uint64_t));
    const struct pd_span all =
        relay ? pd_span_hull(pages, pd_pages((uintptr_t)relay, sizeof(uint64_t))) : pages;
    /* The code stays executable throughout: other threads are running it. */
    long error = pd_syscall(SYS_mprotect, all.start, pd_span_len(all), protection | PROT_WRITE);
    if (error)
        return error;
    if (relay) {
        pd_arch_write_relay(relay, island);
        pd_sync_cores();
    }
    const uint8_t *const target = relay ? relay : island;
    const bool done = pd_arch_redirect(site->at, site, target);
    pd_syscall_sure(SYS_mprotect, all.start, pd_span_len(all), protection);
    if (!done)
        error = redirect_in_copy(site, target, pages, protection);
    site->jump = pd_site_code(site);
    return error;
}

/* A site is never patched twice: a library that has undone our patch would only do so again. */
static bool was_redirected(const struct pd_hook_link *link, const uint8_t *at)
{
    for (uint32_t i = 0; i < link->site_count; i++)
        if (link->sites[i].at == at || link->sites[i].at == at + PD_RELAYED_SITE_AHEAD)
            return true;
    return false;
}

static long make_executable(uint8_t *islands)
{
    const long error = pd_syscall(SYS_mprotect, islands, ISLANDS_SIZE, PROT_READ | PROT_EXEC);
    if (!error)
        pd_sync_cores();
    return error;
}

long pd_patch_sites(struct pd_hook_link *link, const struct pd_object *object, bool in_loader)
{
    uint8_t *const start = (uint8_t *)object->text.start, *const end = (uint8_t *)object->text.end;
    struct pd_site sites[PD_MAX_SITES], site = {.in_loader = in_loader};
    size_t count = 0;
    for (uint8_t *from = start; pd_arch_find_site(start, from, end, &site); from = site.at + 1) {
        if (was_redirected(link, site.at))
            continue;
        if (link->site_count + count == PD_MAX_SITES)
            return -E2BIG;
        sites[count++] = site;
    }
    if (count == 0)
        return 0;

    uint8_t *const islands = map_islands(object->text);
    if (!islands)
        return -ENOMEM;
    for (size_t i = 0; i < count; i++)
        pd_arch_write_island(islands + i * PD_ISLAND_SIZE, &sites[i]);
    long error = make_executable(islands);
    const uint32_t before = link->site_count;
    for (size_t i = 0; i < count && !error; i++) {
        uint8_t *const relay = pd_arch_find_relay(object, &sites[i]);
        if (!pd_arch_can_redirect(&sites[i]))
            continue;
        error = redirect(object, &sites[i], relay, islands + i * PD_ISLAND_SIZE);
        if (error)
            break;
        /* The count comes last, since the audit reads the sites with no lock. */
        link->sites[link->site_count] = sites[i];
        link->site_count++;
    }
    if (link->site_count == before)
        pd_unmap(islands, ISLANDS_SIZE);
    return error;
}

/* A wrapper is never changed or freed: a third library may have saved the jump that leads to it. */
long pd_patch_wrap(const struct pd_object *object, struct pd_jump jump, uintptr_t around)
{
    uint8_t *const islands = map_islands(object->text);
    if (!islands)
        return -ENOMEM;
    struct pd_wrapper *const wrapper = (struct pd_wrapper *)islands;
    *wrapper = (struct pd_wrapper){.magic = WRAPPER_MAGIC, .around = around, .theirs = jump.target};
    pd_arch_write_wrapper(wrapper);
    long error = make_executable(islands);
    if (!error)
        error = redirect(object, &(struct pd_site){.at = jump.at}, NULL, islands);
    if (error)
        pd_unmap(islands, ISLANDS_SIZE);
    return error;
}

uintptr_t pd_patch_follow(uintptr_t target, uintptr_t around)
{
    /* A wrapper starts a page. Elsewhere, reading one's length could run into a hole. */
    while (target && !(target & pd_page_mask())) {
        const struct pd_wrapper *const wrapper = (const struct pd_wrapper *)target;
        if (wrapper->magic != WRAPPER_MAGIC)
            break;
        if (wrapper->around == around)
            return around;
        target = wrapper->theirs;
    }
    return target;
}
