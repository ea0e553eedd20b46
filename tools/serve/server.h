/* SPDX-License-Identifier: MIT */
/*
 * The server exposes no region. Each client exposes a staging region, and the server moves one
 * chunk between that and the file for each request. One thread does all of it but the sync.
 *
 * A session has WIRE_WINDOW jobs, each of which takes a request from its own peer, serves it, and
 * takes the next. So a client that stalls or floods holds up nobody but itself.
 */
#ifndef SERVE_SERVER_H
#define SERVE_SERVER_H

#include "secret.h"
#include "store.h"
#include "wire.h"

#include <pindown/fabric.h>
#include <pindown/pool.h>

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

enum { SERVER_MAX_CLIENTS = 256, SERVER_MAX_STRANGERS = 256 };

struct job {
    struct session *session;
    unsigned pending; /* completions still to come */
    unsigned tries;
    int error; /* the first of this try */
    const char *why;
    struct wire_message request;
    void *chunk; /* allocated at first use */
    STAILQ_ENTRY(job) flushes;
    unsigned char bytes[WIRE_MAX];
};

enum session_state {
    SESSION_NEW,
    SESSION_CHALLENGED,
    SESSION_OPEN,
    SESSION_REFUSED,
    SESSION_ENDED
};

struct session {
    struct server *server;
    TAILQ_ENTRY(session) link;
    enum session_state state;
    bool admitted;   /* it has proved the secret, and counts as a client rather than a stranger */
    unsigned active; /* jobs under way; the session is freed with the last */
    uint64_t peer, next_sequence;
    struct pindown_address address;
    struct wire_key key;
    unsigned char descriptor[WIRE_DESCRIPTOR]; /* of the client's staging region */
    uint64_t written, written_end;
    uint64_t sync_failures; /* the server's count at this session's first write */
    bool write_failed;
    struct job jobs[WIRE_WINDOW];
};

STAILQ_HEAD(job_queue, job);

/* One sync at a time, on a thread of its own, for all flushes that came before it began. */
struct flusher {
    struct job_queue waiting, syncing;
    pthread_t thread;
    bool running;
    atomic_bool finished; /* the thread's result is read only after pthread_join() */
    int error;
    char why[WIRE_MAX_BODY];
    uint64_t failures;
};

struct server {
    struct store store;
    struct secret secret;
    struct pindown_fabric *fabric;
    struct pindown_pool *pool;
    int timeout_ms;
    TAILQ_HEAD(, session) sessions; /* oldest first */
    unsigned clients, strangers;
    struct flusher flusher;
    uint64_t log_second;
    unsigned log_lines;
};

/* session.c */
void session_start(struct server *server, uint64_t peer);
void session_complete(const struct pindown_completion *completion);
/* Answers the job's request, with a failure if that is not NULL, and takes the next. */
void session_answer(struct job *job, const char *failure);
/* Only once the endpoint is closed. */
void session_free_all(struct server *server);

/* transfer.c */
int transfer_check_descriptor(const struct session *session);
/* Serves the job's read or write, and ends in session_answer(). */
void transfer_start(struct job *job);
void transfer_complete(struct job *job, const struct pindown_completion *completion);

/* flush.c */
void flush_init(struct flusher *flusher);
void flush_enqueue(struct job *job);
/* Answers the flushes of a sync that has finished, and starts the next. */
void flush_advance(struct server *server);
void flush_stop(struct flusher *flusher);

#endif
