/* SPDX-License-Identifier: MIT */
/* The cache library's settings, and where its warnings go. */
#ifndef RUN_CACHE_SETUP_H
#define RUN_CACHE_SETUP_H

#include "interface.h"

#include <stddef.h>

struct setup {
    enum cache_mode mode;
    const struct cache_tracer *tracer; /* NULL outside pindown run */
};

const struct setup *setup_get(void);

/* Tells the user why less is cached than they asked for. */
__attribute__((format(printf, 1, 2))) void setup_warn(const char *format, ...);

#endif
