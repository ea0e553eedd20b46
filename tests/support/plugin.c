/* SPDX-License-Identifier: MIT */
/* The module that plugin.h describes. */
#include "plugin.h"

#include <stdlib.h>

const struct plugin plugin = {fixture_open,           fixture_close, fixture_use,
                              fixture_expect_working, fixture_info,  NULL};

static struct fixture own;

/* These two run under the loader's lock. */
__attribute__((constructor)) static void on_load(void)
{
    const char *const monitor = getenv("TEST_OPEN_ON_LOAD");
    if (!monitor)
        return;
    fixture_open(&own, (int)strtol(monitor, NULL, 10));
    fixture_expect_working(&own);
}

__attribute__((destructor)) static void on_unload(void)
{
    if (own.cache)
        fixture_close(&own);
}
