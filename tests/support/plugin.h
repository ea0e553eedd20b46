/* SPDX-License-Identifier: MIT */
/* A module with a cache in it, and its host's side. It comes with pindown shared, or static. */
#ifndef TESTS_PLUGIN_H
#define TESTS_PLUGIN_H

#include "fixture.h"

/* The module exports one, named "plugin". The calls are those of fixture.h. */
struct plugin {
    void (*open)(struct fixture *fixture, int monitor);
    void (*close)(struct fixture *fixture);
    bool (*use)(struct fixture *fixture, void *addr, size_t len);
    void (*prove)(struct fixture *fixture);
    struct pindown_monitor_info (*info)(struct fixture *fixture);
    void *handle;
};

/* The module lies beside the program. If TEST_OPEN_ON_LOAD is a monitor, its constructor opens one.
 */
struct plugin plugin_load(const char *file);
void plugin_unload(const struct plugin *plugin);

#endif
