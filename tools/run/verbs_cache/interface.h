/* SPDX-License-Identifier: MIT */
/* What the command, the tracer and the cache library know of each other. */
#ifndef RUN_CACHE_INTERFACE_H
#define RUN_CACHE_INTERFACE_H

#include <stdbool.h>

#define CACHE_LIBRARY "libpindown-cache.so"
#define CACHE_VARIABLE "PINDOWN_CACHE"

enum cache_mode { CACHE_NONE, CACHE_LOCAL, CACHE_REMOTE };

/* The tracer exports this, under the name below. The cache calls it if "active" returns true. */
struct cache_tracer {
    bool (*active)(void);
    void (*served)(bool hit);
    void (*warned)(const char *message);
};

extern const struct cache_tracer pindown_run_tracer __attribute__((visibility("default")));

#endif
