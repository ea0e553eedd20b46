/* SPDX-License-Identifier: MIT */
/* The list of all scenarios, and the environment that some of them need. */
#include "groups.h"

#include <stdlib.h>
#include <string.h>

const struct scenario *scenario_at(size_t index)
{
    static const struct scenario *const lists[] = {
        mapping_scenarios, advice_scenarios,  heap_scenarios,    raw_scenarios,
        shared_scenarios,  runtime_scenarios, threaded_scenarios};
    for (size_t i = 0; i < sizeof lists / sizeof(const struct scenario *); i++)
        for (const struct scenario *scenario = lists[i]; scenario->name; scenario++)
            if (index-- == 0)
                return scenario;
    return NULL;
}

const struct scenario *scenario_named(const char *name)
{
    const struct scenario *scenario;
    for (size_t i = 0; (scenario = scenario_at(i)) && strcmp(scenario->name, name) != 0; i++)
        continue;
    return scenario;
}

void scenario_set_environment(const struct scenario *scenario)
{
    setenv("LD_PRELOAD", scenario->preload, 1);
    /* These make jemalloc and mimalloc purge at each free. tcmalloc needs a call instead. */
    setenv("MALLOC_CONF", "dirty_decay_ms:0,muzzy_decay_ms:0", 1);
    setenv("MIMALLOC_DECOMMIT_DELAY", "0", 1);
    setenv("MIMALLOC_PURGE_DELAY", "0", 1);
}
