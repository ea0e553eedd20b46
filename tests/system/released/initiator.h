/* SPDX-License-Identifier: MIT */
/* What a step has to work with. */
#ifndef RELEASED_INITIATOR_H
#define RELEASED_INITIATOR_H

#include "peer.h"

struct initiator {
    struct pindown_fabric *fabric;
    uint64_t peer;
    /* The step's region, a new remote for it, and the bytes that it should hold. */
    enum region region;
    struct pindown_remote *remote;
    unsigned char *model;
    unsigned char *got; /* REGION_SIZE bytes to read into */
};

/* Repeatable random numbers below limit, and random bytes that never change. */
size_t initiator_random(size_t limit);
const unsigned char *initiator_bytes(size_t len);

void initiator_ask(const struct initiator *self, enum request_kind kind, size_t number);
void initiator_resize_file(const struct initiator *self, size_t size);
/* Replaces the remote, and so forgets its failures. */
void initiator_open_remote(struct initiator *self);

/*
 * An operation's context is a struct pindown_completion. This waits for count operations, copies
 * each completion there, and returns how many failed.
 */
size_t initiator_await(const struct initiator *self, size_t count);

/* These start an operation, and apply it to the model. The write's bytes are random. */
void initiator_write(const struct initiator *self, size_t offset, size_t len,
                     struct pindown_completion *done);
void initiator_commit(const struct initiator *self, size_t offset, struct pindown_completion *done);

/* Flushes the region, and fails unless the target then sees the model's bytes in it. */
void initiator_check_region(const struct initiator *self);

#endif
