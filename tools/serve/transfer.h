/* SPDX-License-Identifier: MIT */
/* Moves one chunk between the served file and a client's staging region. */
#ifndef SERVE_TRANSFER_H
#define SERVE_TRANSFER_H

#include "store.h"
#include "wire.h"

#include <pindown/fabric.h>

/* What all the transfers of one client share. */
struct transfer_route {
    const struct store *store;
    struct pindown_fabric *fabric;
    uint64_t peer;
    unsigned char descriptor[WIRE_DESCRIPTOR]; /* of the client's staging region */
};

struct transfer {
    /* The caller sets these four, and zeroes the rest. */
    const struct transfer_route *route;
    const struct wire_message *request; /* a read or a write */
    void *chunk;                        /* of WIRE_CHUNK bytes */
    void *context;                      /* comes back in this transfer's completions */

    unsigned pending; /* completions still to come */
    int error;        /* the first */
    const char *why;  /* after TRANSFER_FAILED; the next call to pindown may overwrite it */
};

enum transfer_result { TRANSFER_PENDING, TRANSFER_DONE, TRANSFER_FAILED };

/* Returns 0 if the route's descriptor can be opened, or a negative errno. */
int transfer_check_descriptor(const struct transfer_route *route);

/* While the result is TRANSFER_PENDING, pass each completion to transfer_complete(). */
enum transfer_result transfer_start(struct transfer *transfer);
enum transfer_result transfer_complete(struct transfer *transfer,
                                       const struct pindown_completion *completion);

#endif
