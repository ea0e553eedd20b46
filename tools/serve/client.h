/* SPDX-License-Identifier: MIT */
/* A session with a server. Calls return 0 or a negative errno, with pindown_last_error() set. */
#ifndef SERVE_CLIENT_H
#define SERVE_CLIENT_H

#include "options.h"
#include "poller.h"
#include "secret.h"
#include "window.h"
#include "wire.h"

#include <pindown/fabric.h>
#include <pindown/pool.h>

/* A read or a write that has been sent. */
struct client_request {
    char *chunk;
    size_t len;
    uint64_t sent_ns;
    bool answered;
};

struct client {
    struct pindown_fabric *fabric;
    struct pindown_pool *pool;
    struct pindown_region *region;
    char *staging; /* window.most chunks */
    uint64_t peer, next_sequence;
    struct wire_key key;
    uint64_t size; /* of the served file, when the session began */
    struct window window;
    struct client_request requests[WIRE_WINDOW]; /* by their sequence numbers, modulo the size */
    unsigned unfinished;                         /* the latest so many are in use */
    char *spare[WIRE_WINDOW]; /* a stack, so that a small window touches few chunks */
    unsigned spare_count;
    struct poller poller;
};

/* most_bytes bounds what will be copied. client_close() follows, whatever the result. */
int client_open(const struct options *options, const struct pindown_address *address, bool writing,
                uint64_t most_bytes, struct client *client);
void client_close(struct client *client);

/* The chunk that the next request will use, or NULL while the window is full. */
char *client_next_chunk(const struct client *client);
/* Asks for a transfer between the file and that chunk. */
int client_start(struct client *client, enum wire_kind kind, uint64_t offset, size_t len);
/* Waits for the oldest unfinished request. Its chunk keeps its bytes until it is used again. */
int client_finish(struct client *client, struct client_request *finished);
/* Waits until everything written is durable. No request may be unfinished. */
int client_flush(struct client *client, uint64_t written);

#endif
