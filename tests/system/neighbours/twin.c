/* SPDX-License-Identifier: MIT */
/* A second copy of pindown, linked statically into a module, under TWIN_MONITOR. */
#include "neighbour.h"
#include "plugin.h"

static struct plugin twin;
static struct fixture fixture = {.on_paper = true};

static void start(void)
{
    twin = plugin_load("plugin-static.so");
    twin.open(&fixture, TWIN_MONITOR);
}

static void watch(void *addr, size_t len)
{
    twin.use(&fixture, addr, len);
}

static bool noticed(void *addr, size_t len)
{
    return !twin.use(&fixture, addr, len);
}

const struct neighbour neighbour = {.start = start,
                                    .watch = watch,
                                    .noticed = noticed,
                                    .uses_userfaultfd = TWIN_MONITOR != PINDOWN_MONITOR_MEMHOOKS};
