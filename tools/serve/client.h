/* SPDX-License-Identifier: MIT */
/* A session with a server. Calls return 0 or a negative errno, with pindown_last_error() set. */
#ifndef SERVE_CLIENT_H
#define SERVE_CLIENT_H

#include "options.h"
#include "secret.h"
#include "wire.h"

#include <pindown/fabric.h>
#include <pindown/pool.h>

#include <pthread.h>
#include <stdatomic.h>

struct client {
    struct pindown_fabric *fabric;
    struct pindown_pool *pool;
    struct pindown_region *region;
    char *staging; /* a chunk for each slot */
    uint64_t peer, next_sequence;
    struct wire_key key;
    uint64_t size; /* of the served file, when the session began */
    struct {
        uint64_t sequence;
        bool busy;
    } slots[WIRE_WINDOW];
    pthread_t poller;
    bool polling;
    atomic_bool closing;
};

/* client_close() follows, whatever the result. */
int client_open(const struct options *options, const struct pindown_address *address, bool writing,
                struct client *client);
void client_close(struct client *client);

static inline char *client_chunk(const struct client *client, size_t slot)
{
    return client->staging + slot * WIRE_CHUNK;
}

/* Asks for a transfer between the file and a slot that is not busy. */
int client_start(struct client *client, enum wire_kind kind, size_t slot, uint64_t offset,
                 size_t len);
/* Waits until the slot's request, if it has one, has been answered. */
int client_wait(struct client *client, size_t slot);
/* Waits for all requests, and then until everything written is durable. */
int client_flush(struct client *client, uint64_t written);

#endif
