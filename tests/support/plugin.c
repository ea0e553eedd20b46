/* SPDX-License-Identifier: MIT */
#include "plugin.h"

#include <stdlib.h>

const struct plugin plugin = {rig_open, rig_close, rig_use, rig_prove, rig_info, NULL};

static struct rig own;

/* These two run under the loader's lock. */
__attribute__((constructor)) static void on_load(void)
{
    const char *const monitor = getenv("TEST_OPEN_ON_LOAD");
    if (!monitor)
        return;
    rig_open(&own, (int)strtol(monitor, NULL, 10));
    rig_prove(&own);
}

__attribute__((destructor)) static void on_unload(void)
{
    if (own.cache)
        rig_close(&own);
}
