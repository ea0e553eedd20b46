/* SPDX-License-Identifier: MIT */
/* The helpers that neighbour.h declares. */
#include "neighbour.h"

#include <dlfcn.h>

static _Atomic uintptr_t tracked_start, tracked_end;
static atomic_bool heard;

void callback_track(void *addr, size_t len)
{
    tracked_start = (uintptr_t)addr;
    tracked_end = (uintptr_t)addr + len;
    heard = false;
}

void callback_release(void *addr, size_t len)
{
    if ((uintptr_t)addr < tracked_end && tracked_start < (uintptr_t)addr + len)
        heard = true;
}

bool callback_noticed(void *addr, size_t len)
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
