/* SPDX-License-Identifier: MIT */
#include "ucx.h"

#include <pindown/adapter.h>

#include <dlfcn.h>

/* From UCX's ucm.h, which the build does not need. They are the same in 1.13 and 1.22. */
enum { MEM_TYPE_FREE = 1 << 21, NO_INSTALL = 1 << 24 };
struct event {
    void *address;
    size_t size;
};
typedef void handler(int type, const struct event *event, void *cache);

static void on_free(int type, const struct event *event, void *cache)
{
    (void)type;
    pindown_adapter_freed(cache, event->address, event->size ? event->size : 1);
}

/* The library is never closed, so that the handler can be taken out of it again. */
static void *find(const char *name)
{
    void *const library = dlopen("libucm.so.0", RTLD_LAZY | RTLD_NOLOAD);
    return library ? dlsym(library, name) : NULL;
}

void pd_ucx_listen(struct pindown_cache *cache)
{
    int8_t (*set)(int events, int priority, handler *call, void *arg);
    set = (__typeof__(set))find("ucm_set_event_handler");
    if (set)
        set(MEM_TYPE_FREE | NO_INSTALL, 0, on_free, cache);
}

void pd_ucx_stop(struct pindown_cache *cache)
{
    void (*unset)(int events, handler *call, void *arg);
    unset = (__typeof__(unset))find("ucm_unset_event_handler");
    if (unset)
        unset(MEM_TYPE_FREE, on_free, cache);
}
