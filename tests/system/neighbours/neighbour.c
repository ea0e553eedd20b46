/* SPDX-License-Identifier: MIT */
#include "neighbour.h"

#include <dlfcn.h>

static _Atomic uintptr_t watched_start, watched_end;
static atomic_bool heard;

void heard_watch(void *addr, size_t len)
{
    watched_start = (uintptr_t)addr;
    watched_end = (uintptr_t)addr + len;
    heard = false;
}

void heard_release(void *addr, size_t len)
{
    if ((uintptr_t)addr < watched_end && watched_start < (uintptr_t)addr + len)
        heard = true;
}

bool heard_any(void *addr, size_t len)
{
    (void)addr, (void)len;
    return heard;
}

void *load_library(const char *file)
{
    void *const library = dlopen(file, RTLD_NOW | RTLD_GLOBAL);
    if (!library)
        test_skip("%s", dlerror());
    return library;
}

void *find_symbol(void *library, const char *name)
{
    void *const symbol = dlsym(library, name);
    if (!symbol)
        FAIL("%s", dlerror());
    return symbol;
}
