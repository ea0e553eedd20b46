/* SPDX-License-Identifier: MIT */
/*
 * A scenario is one method of replacing the pages behind an address, such as munmap and then mmap.
 * Running it on a device shows whether a monitor notices.
 */
#ifndef CHECK_SCENARIOS_H
#define CHECK_SCENARIOS_H

#include "device.h"

#include <stdbool.h>

enum verdict {
    VERDICT_CAUGHT,      /* a hit while untouched, and the right bytes afterwards */
    VERDICT_NOT_CACHED,  /* the right bytes, since the memory was not cached */
    VERDICT_STALE,       /* the device saw the old pages */
    VERDICT_UNAVAILABLE, /* the scenario, the monitor or the device does not work here */
    VERDICT_ERROR,       /* a call failed that should not have, or the process hung or crashed */
};

struct outcome {
    enum verdict verdict;
    uint64_t rounds, stale_rounds; /* all replacements, and those that the monitor missed */
    uint64_t hits;
    bool bystander_hit; /* a buffer that was left alone was still a hit at the end */
    char detail[256];   /* why it was not cached, unavailable or an error */
};

struct setup {
    device_open_fn *open;
    const char *device_name;
    enum pindown_monitor monitor; /* "manual" hears of no release, and so is the control */
    unsigned request_flags;
    uint64_t rounds;    /* for the threaded scenarios, among all threads */
    const char *plugin; /* the path of check-plugin.so, for dlclose */
};

struct run;

struct scenario {
    const char *name, *group, *summary;
    void (*prepare)(struct run *run); /* makes the buffer; NULL: private anonymous pages */
    void (*replace)(struct run *run); /* leaves new pages at the buffer's addresses */
    bool threaded;       /* prepare runs before the cache opens, and replace runs all rounds */
    bool beyond_auto;    /* a blind spot of "auto" that the manual lists */
    const char *preload; /* an allocator that the process must start with */
};

/* The scenario at an index, or NULL past the last. */
const struct scenario *scenario_at(size_t index);
const struct scenario *scenario_named(const char *name);

/* Sets the variables with which a process must be started for a scenario that has a preload. */
void scenario_set_environment(const struct scenario *scenario);

/* This leaves mappings, threads and malloc's settings behind, so give it a process of its own. */
struct outcome scenario_run(const struct scenario *scenario, const struct setup *setup);

const char *verdict_name(enum verdict verdict);

#endif
