/* SPDX-License-Identifier: MIT */
/*
 * Finds out why a registration failed, and writes that to the journal. Call these in a traced
 * wrapper, right after the failure and with no lock held. They may change errno.
 */
#ifndef RUN_FAILURES_EXPLAIN_H
#define RUN_FAILURES_EXPLAIN_H

#include "journal.h"

#include <sys/uio.h>

struct ibv_context;

struct dmabuf_place {
    int fd;
    uint64_t offset;
};

struct verbs_request {
    enum call call;
    struct ibv_context *context;
    struct span range;
    unsigned access;
    struct dmabuf_place dmabuf; /* only for CALL_REG_DMABUF_MR */
};

void explain_verbs(const struct verbs_request *request, int error);

struct uring_request {
    enum call call;
    uintptr_t ring; /* its descriptor, if it has one */
    unsigned first;
    const struct iovec *buffers; /* NULL for an empty table; it may be a bad pointer */
    unsigned count;
};

/* The result is a negative errno, or the number of buffers that an update set before it stopped. */
void explain_uring(const struct uring_request *request, int result);

#endif
