/* SPDX-License-Identifier: MIT */
/* The ways of replacing the pages behind an address, for any device. */
#ifndef CHECK_WAYS_H
#define CHECK_WAYS_H

#include "device.h"

#include <stdbool.h>

enum verdict {
    VERDICT_CAUGHT,      /* a hit while untouched, and the right bytes afterwards */
    VERDICT_NOT_CACHED,  /* the right bytes, since the memory was not cached */
    VERDICT_STALE,       /* the device saw the old pages */
    VERDICT_UNAVAILABLE, /* the way, the monitor or the device does not work here */
    VERDICT_ERROR,       /* a call failed that should not have, or the process hung or crashed */
};

struct outcome {
    enum verdict verdict;
    uint64_t rounds, stale_rounds; /* replacements that were tried, and that went unseen */
    uint64_t hits;
    bool bystander_hit; /* a buffer that was left alone was still a hit at the end */
    char detail[256];   /* the reason for the last two verdicts, or for not caching */
};

struct setup {
    device_open_fn *open;
    const char *device_name;
    enum pindown_monitor monitor; /* "manual" is never told anything, and so is the control */
    unsigned request_flags;
    uint64_t rounds;    /* for the threaded ways, among all threads */
    const char *plugin; /* the path of check-plugin.so, for dlclose */
};

struct trial;

struct way {
    const char *name, *group, *summary;
    void (*prepare)(struct trial *trial); /* makes the buffer; NULL: private anonymous pages */
    void (*replace)(struct trial *trial); /* leaves new pages at the buffer's addresses */
    bool threaded;       /* prepare runs before the open, and replace runs all rounds */
    bool beyond_auto;    /* a blind spot of "auto" that the manual lists */
    const char *preload; /* an allocator that the process must start with */
};

/* The way at an index, or NULL past the last. */
const struct way *way_at(size_t index);
const struct way *way_named(const char *name);

/* Sets the variables with which a process must be started for a way that has a preload. */
void way_set_environment(const struct way *way);

/* Leaves mappings, threads and malloc's settings behind: give it a process of its own. */
struct outcome way_run(const struct way *way, const struct setup *setup);

const char *verdict_name(enum verdict verdict);

#endif
