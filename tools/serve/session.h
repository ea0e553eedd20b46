/* SPDX-License-Identifier: MIT */
/*
 * The server's sessions, one for each peer.
 *
 * The server exposes no region. Each client exposes a staging region, and the server moves one
 * chunk between that and the file for each request. One thread does everything except the sync.
 */
#ifndef SERVE_SESSION_H
#define SERVE_SESSION_H

#include "chunks.h"
#include "flush.h"
#include "secret.h"
#include "store.h"

#include <pindown/fabric.h>

#include <sys/queue.h>

/* What all sessions share. */
struct server {
    /* The caller sets these up. */
    struct store store;
    struct secret secret;
    struct pindown_fabric *fabric;
    struct chunks chunks;
    struct flusher flusher;
    int timeout_ms;
    TAILQ_HEAD(, session) sessions; /* oldest first */

    /* These start as zero. A peer counts as a client once it has proved that it has the secret. */
    unsigned clients, unauthenticated;
    uint64_t log_second;
    unsigned log_lines;
};

/* Handles any completion of the endpoint, peer events included. */
void session_handle(struct server *server, const struct pindown_completion *completion);

/* Answers the flushes whose sync has ended, and starts the next sync. */
void session_answer_flushes(struct server *server);

/* Call this only after the endpoint is closed. */
void session_free_all(struct server *server);

#endif
