/* SPDX-License-Identifier: MIT */
/*
 * A loadable module with a cache in it, and the calls that load it. The module is built twice over:
 * linked to the shared libpindown, and with a static copy.
 */
#ifndef TESTS_PLUGIN_H
#define TESTS_PLUGIN_H

#include "fixture.h"

/* The module exports one, named "plugin". The calls are those of fixture.h. */
struct plugin {
    void (*open)(struct fixture *fixture, int monitor);
    void (*close)(struct fixture *fixture);
    bool (*use)(struct fixture *fixture, void *addr, size_t len);
    void (*expect_working)(struct fixture *fixture);
    struct pindown_monitor_info (*info)(struct fixture *fixture);
    void *handle;
};

/*
 * The program's run path must lead to the module. If TEST_OPEN_ON_LOAD holds a monitor's number,
 * the module's constructor opens a cache with it.
 */
struct plugin plugin_load(const char *file);
void plugin_unload(const struct plugin *plugin);

#endif
