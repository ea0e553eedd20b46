/* SPDX-License-Identifier: MIT */
/*
 * Finds the real function behind each wrapper, and makes dlsym() return the wrappers.
 *
 * dlsym() on a library's handle skips preloaded definitions, so it is interposed too. This file
 * therefore cannot use it for its own lookups, and reads the loader's symbol tables instead.
 *
 * A sanitizer's runtime calls dlsym() before libc's functions can be used. So nothing here may call
 * one of them until route() has seen a library's handle.
 */
#include "interpose.h"

#include <dlfcn.h>
#include <link.h>
#include <stdatomic.h>
#include <stdint.h>

enum { VERSION_HIDDEN = 0x8000 };

extern struct interposed __start_interposed[] __attribute__((visibility("hidden")));
extern struct interposed __stop_interposed[] __attribute__((visibility("hidden")));

static bool same_name(const char *a, const char *b)
{
    while (*a && *a == *b)
        a++, b++;
    return *a == *b;
}

static const void *table_of(const struct link_map *module, ElfW(Sxword) tag)
{
    for (const ElfW(Dyn) *entry = module->l_ld; entry && entry->d_tag != DT_NULL; entry++) {
        /* The loader has relocated these, unless the section is read-only. */
        const ElfW(Addr) address = entry->d_un.d_ptr;
        if (entry->d_tag == tag)
            return (const void *)(address < module->l_addr ? address + module->l_addr : address);
    }
    return NULL;
}

/* Finds the symbols that could have this name: one chain of the GNU hash, or else all of them. */
static void candidates(const struct link_map *module, const char *name, uint32_t *first,
                       uint32_t *end)
{
    const uint32_t *const gnu = table_of(module, DT_GNU_HASH);
    if (!gnu) {
        const uint32_t *const sysv = table_of(module, DT_HASH);
        *first = 0;
        *end = sysv ? sysv[1] : 0;
        return;
    }
    uint32_t hash = 5381;
    for (const char *at = name; *at; at++)
        hash = hash * 33 + (unsigned char)*at;
    const uint32_t bucket_count = gnu[0], first_hashed = gnu[1], filter_words = gnu[2];
    const uint32_t *const buckets = (const uint32_t *)((const ElfW(Addr) *)&gnu[4] + filter_words);
    const uint32_t *const chains = buckets + bucket_count;
    *first = *end = bucket_count ? buckets[hash % bucket_count] : 0;
    for (bool last = *first == 0; !last; ++*end)
        last = chains[*end - first_hashed] & 1;
}

/* A module's default version of a function. */
static void *definition_in(const struct link_map *module, const char *name)
{
    const ElfW(Sym) *const symbols = table_of(module, DT_SYMTAB);
    const char *const names = table_of(module, DT_STRTAB);
    const ElfW(Half) *const versions = table_of(module, DT_VERSYM);
    uint32_t index, end;
    for (candidates(module, name, &index, &end); symbols && names && index < end; index++) {
        const ElfW(Sym) *const symbol = &symbols[index];
        if (symbol->st_shndx != SHN_UNDEF && ELF64_ST_TYPE(symbol->st_info) == STT_FUNC &&
            !(versions && versions[index] & VERSION_HIDDEN) &&
            same_name(names + symbol->st_name, name))
            return (void *)(module->l_addr + symbol->st_value);
    }
    return NULL;
}

struct search {
    const char *name, *module;
    void *found;
    unsigned long long loads; /* as absent_at, and afterwards the count now */
};

/* Like RTLD_NEXT, but it also sees libraries that were opened with RTLD_LOCAL. */
static void find_next(struct search *search)
{
    const struct link_map *module = _r_debug.r_map;
    while (module && module->l_ld != _DYNAMIC)
        module = module->l_next;
    while (module && !search->found && (module = module->l_next)) {
        search->found = definition_in(module, search->name);
        search->module = module->l_name;
    }
}

/* dl_iterate_phdr() is used only for the loader's lock, which keeps the module list unchanged. */
static int find_next_locked(struct dl_phdr_info *module, size_t size, void *argument)
{
    struct search *const search = argument;
    (void)size;
    if (search->loads != module->dlpi_adds)
        find_next(search);
    search->loads = module->dlpi_adds;
    return 1;
}

void *interpose_real(struct interposed *entry)
{
    void *const known = atomic_load(&entry->real);
    if (known)
        return known;
    struct search search = {.name = entry->name, .loads = atomic_load(&entry->absent_at)};
    dl_iterate_phdr(find_next_locked, &search);
    if (!search.found)
        atomic_store(&entry->absent_at, search.loads);
    /* This reference is never dropped, so that dlclose() cannot unload the function. */
    if (search.found && dlopen(search.module, RTLD_LAZY | RTLD_NOLOAD))
        atomic_store(&entry->real, search.found);
    return search.found;
}

typedef void *dlsym_fn(void *handle, const char *name);
typedef void *dlvsym_fn(void *handle, const char *name, const char *version);

static struct interposed loader_dlsym = {.name = "dlsym"}, loader_dlvsym = {.name = "dlvsym"};

/* This needs no lock, since libc is loaded at start-up and such modules never leave the list. */
void *interpose_real_in_libc(struct interposed *entry)
{
    if (!atomic_load(&entry->real)) {
        struct search search = {.name = entry->name};
        find_next(&search);
        atomic_store(&entry->real, search.found);
    }
    return atomic_load(&entry->real);
}

static struct interposed *entry_named(const char *name)
{
    for (struct interposed *entry = __start_interposed; entry < __stop_interposed; entry++)
        if (same_name(entry->name, name))
            return entry;
    return NULL;
}

/* An older version of a function, or a second copy of its library, is left alone. */
static void *wrapper_for(void *found, const char *name)
{
    struct interposed *const entry = entry_named(name);
    return found && found == interpose_real(entry) ? entry->wrapper : found;
}

static void *dlsym_wrapped(void *handle, const char *name)
{
    return wrapper_for(((dlsym_fn *)interpose_real_in_libc(&loader_dlsym))(handle, name), name);
}

static void *dlvsym_wrapped(void *handle, const char *name, const char *version)
{
    dlvsym_fn *const real = (dlvsym_fn *)interpose_real_in_libc(&loader_dlvsym);
    return wrapper_for(real(handle, name, version), name);
}

/*
 * Looks past this library, so that the lookup fails with the loader's own error. "volatile"
 * prevents a tail call, which would make RTLD_NEXT start from our caller.
 */
static void *dlsym_absent(void *handle, const char *name)
{
    (void)handle;
    void *volatile const found =
        ((dlsym_fn *)interpose_real_in_libc(&loader_dlsym))(RTLD_NEXT, name);
    return found;
}

__attribute__((noinline)) static dlsym_fn *route(const void *handle, const char *name)
{
    struct interposed *const entry = handle == RTLD_NEXT ? NULL : entry_named(name);
    if (entry && handle != RTLD_DEFAULT)
        return dlsym_wrapped;
    /* A program that asks whether a library is there must not find only its wrapper. */
    if (entry && !interpose_real(entry))
        return dlsym_absent;
    return (dlsym_fn *)interpose_real_in_libc(&loader_dlsym);
}

__attribute__((noinline)) static dlvsym_fn *route_versioned(const void *handle, const char *name)
{
    if (handle != RTLD_NEXT && handle != RTLD_DEFAULT && entry_named(name))
        return dlvsym_wrapped;
    return (dlvsym_fn *)interpose_real_in_libc(&loader_dlvsym);
}

/*
 * These must end in a tail call. RTLD_NEXT and RTLD_DEFAULT search from the caller's module, which
 * the loader finds by the return address. The build therefore always optimizes this file.
 */
INTERPOSED void *dlsym(void *handle, const char *name)
{
    return route(handle, name)(handle, name);
}

INTERPOSED void *dlvsym(void *handle, const char *name, const char *version)
{
    return route_versioned(handle, name)(handle, name, version);
}
