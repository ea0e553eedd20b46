/* SPDX-License-Identifier: MIT */
/* Loads and unloads the module that plugin.h describes. */
#include "plugin.h"

#include <dlfcn.h>

struct plugin plugin_load(const char *file)
{
    void *const handle = dlopen(file, RTLD_LAZY | RTLD_LOCAL);
    const struct plugin *const exported = handle ? dlsym(handle, "plugin") : NULL;
    if (!exported)
        FAIL("%s", dlerror());
    struct plugin plugin = *exported;
    plugin.handle = handle;
    return plugin;
}

void plugin_unload(const struct plugin *plugin)
{
    CHECK_EQ(dlclose(plugin->handle), 0);
}
