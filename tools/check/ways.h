/* SPDX-License-Identifier: MIT */
/* The ways of replacing the pages behind an address, for any device. */
#ifndef CHECK_WAYS_H
#define CHECK_WAYS_H

#include "device.h"

#include <stdbool.h>

enum verdict {
    VERDICT_CAUGHT,      /* a hit while untouched, and the right bytes afterwards */
    VERDICT_NOT_CACHED,  /* the right bytes, since the memory was never cached */
    VERDICT_STALE,       /* the device saw the old pages */
    VERDICT_UNAVAILABLE, /* the way, the monitor or the device does not work here */
    VERDICT_ERROR,       /* a call failed that should not have, or the process hung or crashed */
};

struct outcome {
    enum verdict verdict;
    uint64_t rounds, stale_rounds; /* replacements that were tried, and that went unseen */
    uint64_t hits;
    char detail[256]; /* the reason for the last two verdicts, or for not caching */
};

struct setup {
    device_open_fn *open;
    const char *device_name;
    enum pindown_monitor monitor; /* "manual" is never told anything, and so is the control */
    unsigned request_flags;
    uint64_t rounds; /* for the threaded ways, among all threads */
};

struct trial;

struct way {
    const char *name, *group, *summary;
    void (*run)(struct trial *trial);
    bool threaded;
    const char *preload; /* an allocator that the process must have been started with */
    const char *setting; /* NAME=value, which makes that allocator give pages back at once */
};

/* The way at an index, or NULL past the last. */
const struct way *way_at(size_t index);
const struct way *way_named(const char *name);

/* Leaves mappings, threads and malloc's settings behind: give it a process of its own. */
struct outcome way_run(const struct way *way, const struct setup *setup);

#endif
