/* SPDX-License-Identifier: MIT */
/*
 * The neighbour is a second copy of pindown, linked statically into a module, under TWIN_MONITOR.
 */
#include "neighbour.h"
#include "plugin.h"

static struct plugin twin;
static struct fixture fixture = {.pins_nothing = true};

static void start(void)
{
    twin = plugin_load("plugin-static.so");
    twin.open(&fixture, TWIN_MONITOR);
}

static void track(void *addr, size_t len)
{
    twin.use(&fixture, addr, len);
}

static bool noticed(void *addr, size_t len)
{
    return !twin.use(&fixture, addr, len);
}

const struct neighbour neighbour = {.start = start,
                                    .track = track,
                                    .noticed = noticed,
                                    .uses_userfaultfd = TWIN_MONITOR != PINDOWN_MONITOR_MEMHOOKS};
