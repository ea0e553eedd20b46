/* SPDX-License-Identifier: MIT */
/*
 * A program that is built twice: on release 1.0, with RELEASED defined, and on today's code. One
 * copy is the target, which only obeys requests. The other is the initiator, which runs the steps.
 */
#ifndef RELEASED_PEER_H
#define RELEASED_PEER_H

#include <pindown/fabric.h>

#include <err.h>
#include <stdbool.h>

#define REQUIRE(condition)                                                                         \
    ((condition) ? (void)0                                                                         \
                 : errx(1, "%s:%d: %s; the last error was: %s", __FILE__, __LINE__, #condition,    \
                        pindown_last_error()))

enum { REGION_SIZE = 16 << 20, LIMIT_MS = 120000 };

enum region { MEMORY_REGION, FILE_REGION, REGIONS };

enum request_kind {
    SEND_DESCRIPTOR, /* of the region */
    SEND_CONTENTS,   /* the region's bytes, as the target's own CPU sees them */
    RESIZE_FILE,     /* to "number" bytes; an empty message answers */
    ECHO,            /* send back the next "number" messages */
    ECHO_TAGGED,
    FINISH,
};

struct request {
    enum request_kind kind;
    enum region region;
    size_t number;
};

/* Both return once the initiator has finished. */
void target_run(struct pindown_fabric *fabric);
void steps_run(struct pindown_fabric *fabric, const char *target);

#endif
