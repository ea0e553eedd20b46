/* SPDX-License-Identifier: MIT */
/* A backend that registers nothing, and a check for pindown's calls. */
#ifndef BENCH_NULL_BACKEND_H
#define BENCH_NULL_BACKEND_H

#include <pindown/pindown.h>

#include <err.h>
#include <stdlib.h>
#include <unistd.h>

static inline void need(int error)
{
    if (error)
        errx(EXIT_FAILURE, "%s", pindown_last_error());
}

/* The ctx is the time that a pin takes. */
static inline int pin_nothing(void *us, const struct pindown_request *req, void **handle)
{
    *handle = req->addr;
    return us ? usleep((useconds_t)(uintptr_t)us) : 0;
}

static inline int unpin_nothing(void *ctx, void *handle)
{
    (void)ctx, (void)handle;
    return 0;
}

#endif
