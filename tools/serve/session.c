/* SPDX-License-Identifier: MIT */
/*
 * Takes each peer through the handshake, and then checks, serves and answers its requests.
 *
 * A session receives one request at a time, and starts a job for it. While there is no room for
 * another job it receives nothing more, and the requests wait in the endpoint. So a client that
 * stalls or floods holds up nobody but itself.
 */
#include "session.h"

#include "cli.h"
#include "jobs.h"
#include "now.h"

#include <errno.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_CLIENTS = 256, MAX_UNAUTHENTICATED = 256 };
enum { LOG_LINES_PER_SECOND = 10, REFUSAL_LINGER_MS = 2000 };
_Static_assert((int)WIRE_DESCRIPTOR == (int)PINDOWN_DESCRIPTOR_SIZE,
               "the wire format would change");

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
    bool admitted; /* the peer has proved that it has the secret, and counts as a client */
    bool left;     /* the endpoint has reported the peer's end, so no completion will follow */
    bool dropped;  /* the server ended the session, and has logged why */
    uint64_t next_sequence;
    struct pindown_address address;
    struct secret_nonces nonces;
    struct wire_key key;
    struct jobs jobs;

    unsigned char bytes[WIRE_MAX];
    bool receiving;              /* into bytes */
    struct wire_message request; /* the latest */
    bool deferred;               /* that request has found no room yet */
};

/* The rate is limited, so that no peer can fill the log's disk. */
static void log_event(const struct session *session, unsigned per_second, const char *event,
                      const char *why)
{
    struct server *const server = session->server;
    const uint64_t second = cli_now_ns() / 1000000000;
    if (second != server->log_second) {
        server->log_second = second;
        server->log_lines = 0;
    }
    if (server->log_lines >= per_second)
        return;
    server->log_lines++;
    cli_note("%s: %s: %s", session->address.text, event, why);
}

/* A cut link drops all clients at once, and each of them is worth its line. */
static void log_drop(struct session *session, const char *why)
{
    if (!session->dropped)
        log_event(session, LOG_LINES_PER_SECOND + (session->admitted ? MAX_CLIENTS : 0), "dropped",
                  why);
    session->dropped = true;
}

/*
 * why is NULL if the peer has ended first, and PINDOWN_PEER_LEFT will bring the reason.
 * Disconnecting completes every operation with the peer.
 */
static void end(struct session *session, const char *why)
{
    if (session->state == SESSION_ENDED)
        return;
    if (why)
        log_drop(session, why);
    session->state = SESSION_ENDED;
    *(session->admitted ? &session->server->clients : &session->server->unauthenticated) -= 1;
    pindown_fabric_disconnect(session->server->fabric, session->jobs.route.peer);
}

static void free_session(struct session *session)
{
    TAILQ_REMOVE(&session->server->sessions, session, link);
    sodium_memzero(&session->key, sizeof session->key);
    free(session);
}

/*
 * If the reply finds no room, a megabyte of replies lies unread. pindown's own client never lets
 * that happen, so the session ends.
 */
static void reply(struct session *session, const struct wire_message *request,
                  struct wire_message *message)
{
    unsigned char bytes[WIRE_MAX];
    message->sequence = request->sequence;
    const size_t len = wire_encode(message, &session->key, bytes);
    const int error =
        pindown_fabric_inject(session->server->fabric, session->jobs.route.peer, bytes, len);
    if (error == -EAGAIN)
        end(session, "it does not read its replies");
    else if (error)
        end(session, error == -ENOTCONN ? NULL : pindown_last_error());
}

/* The connection stays open for a moment, so that the reason reaches the peer. */
static void refuse(struct session *session, const char *why)
{
    log_event(session, LOG_LINES_PER_SECOND, "refused", why);
    session->dropped = true;
    session->state = SESSION_REFUSED;
    struct wire_message message = {.kind = WIRE_REFUSED};
    wire_set_text(&message, why);
    reply(session, &session->request, &message);
}

/* Answers a request, with a failure if that is not NULL. */
static void answer(struct session *session, const struct wire_message *request, const char *failure)
{
    struct wire_message message = {.kind = failure ? WIRE_FAILED : WIRE_DONE};
    if (failure)
        wire_set_text(&message, failure);
    session->jobs.writes.failed |= failure && request->kind == WIRE_WRITE;
    reply(session, request, &message);
    /* All the requests of a lost client fail, and its one line says why. */
    if (failure && session->state != SESSION_ENDED)
        log_event(session, LOG_LINES_PER_SECOND, "request failed", (const char *)message.body);
}

static void challenge(struct session *session)
{
    const struct secret *const secret = &session->server->secret;
    struct wire_message message = {.kind = WIRE_CHALLENGE,
                                   .flags = secret->given ? WIRE_HAS_SECRET : 0,
                                   .body_len = WIRE_NONCE};
    randombytes_buf(message.body, WIRE_NONCE);
    memcpy(session->nonces.client, session->request.body, WIRE_NONCE);
    memcpy(session->nonces.server, message.body, WIRE_NONCE);
    session->state = SESSION_CHALLENGED;
    reply(session, &session->request, &message);
}

static int check_open(struct session *session, const struct wire_message *request, uint64_t *size)
{
    const struct server *const server = session->server;
    if (server->clients == MAX_CLIENTS)
        return pindown_fail(-EBUSY, "it has %d clients already; try again later", MAX_CLIENTS);
    int error = request->flags & WIRE_FOR_WRITING ? store_check_writable(&server->store) : 0;
    if (!error)
        error = store_size(&server->store, size);
    memcpy(session->jobs.route.descriptor, request->body, sizeof session->jobs.route.descriptor);
    return error ? error : transfer_check_descriptor(&session->jobs.route);
}

static void admit(struct session *session)
{
    struct wire_message message = {.kind = WIRE_DONE};
    if (check_open(session, &session->request, &message.length) != 0) {
        refuse(session, pindown_last_error());
        return;
    }
    session->state = SESSION_OPEN;
    session->admitted = true;
    session->server->unauthenticated--;
    session->server->clients++;
    reply(session, &session->request, &message);
}

static bool is_expected(enum session_state state, enum wire_kind kind)
{
    return state == SESSION_NEW          ? kind == WIRE_HELLO
           : state == SESSION_CHALLENGED ? kind == WIRE_OPEN
                                         : kind >= WIRE_READ && kind <= WIRE_FLUSH;
}

/* Returns NULL, or why the peer is to be refused. */
static const char *check_request(struct session *session, size_t len)
{
    if (len > sizeof session->bytes)
        return "an oversized request";
    const char *const fault = wire_decode(session->bytes, len, &session->request);
    if (fault)
        return fault;
    if (!is_expected(session->state, session->request.kind))
        return "a request that is out of place";
    if (session->state == SESSION_CHALLENGED)
        session->key =
            secret_find_key(&session->server->secret, &session->nonces, session->bytes, len);
    if (session->state != SESSION_NEW && !wire_authentic(session->bytes, len, &session->key))
        return session->admitted ? "an invalid session token" : SECRET_MISMATCH;
    return session->request.sequence == session->next_sequence++ ? NULL
                                                                 : "a repeated or missing request";
}

static void finish(struct job *job, const char *failure)
{
    answer(job->jobs->owner, &job->request, failure);
    job_free(job);
}

/* Returns false if the latest request has to wait until one of the session's jobs is over. */
static bool start_job(struct session *session)
{
    struct job *job = NULL;
    const char *failure = NULL;
    const int error = jobs_add(&session->jobs, &session->request, &job);
    if (error == -EAGAIN)
        return false;
    if (error)
        answer(session, &session->request, "there is no memory for the request");
    else if (job_start(job, &failure))
        finish(job, failure);
    return true;
}

/* A client may idle for as long as it likes, but an unauthenticated peer gets a time limit. */
static void await_request(struct session *session)
{
    const int limit = session->state == SESSION_OPEN      ? -1
                      : session->state == SESSION_REFUSED ? REFUSAL_LINGER_MS
                                                          : session->server->timeout_ms;
    const int error = pindown_fabric_recv(session->server->fabric, session->jobs.route.peer,
                                          session->bytes, sizeof session->bytes, limit, session);
    session->receiving = !error;
    if (error)
        end(session, error == -ENOTCONN ? NULL : pindown_last_error());
}

/* Follows every event of a session, and may free it. */
static void advance(struct session *session)
{
    if (session->state == SESSION_OPEN && session->deferred)
        session->deferred = !start_job(session);
    if (session->state != SESSION_ENDED && !session->deferred && !session->receiving)
        await_request(session);
    if (session->left && !session->receiving && !session->jobs.count)
        free_session(session);
}

void session_answer_flushes(struct server *server)
{
    const char *failure;
    for (const struct flush *flush; (flush = flusher_take_finished(&server->flusher, &failure));) {
        struct job *const job = flush->context;
        struct session *const session = job->jobs->owner;
        finish(job, failure);
        advance(session);
    }
}

static void request_arrived(struct session *session, const struct pindown_completion *completion)
{
    session->receiving = false;
    if (session->state >= SESSION_REFUSED ||
        (completion->error && completion->error != -EMSGSIZE)) {
        end(session,
            completion->error == -ETIMEDOUT ? "it did not finish the handshake in time" : NULL);
        return;
    }
    const char *const fault = check_request(session, completion->len);
    if (fault)
        refuse(session, fault);
    else if (session->request.kind == WIRE_HELLO)
        challenge(session);
    else if (session->request.kind == WIRE_OPEN)
        admit(session);
    else
        session->deferred = true;
}

/* Dropping the oldest keeps peers that connect and then idle from locking clients out. */
static void drop_oldest_unauthenticated(const struct server *server)
{
    struct session *session = TAILQ_FIRST(&server->sessions);
    while (session->admitted || session->state == SESSION_ENDED)
        session = TAILQ_NEXT(session, link);
    end(session, "too many peers have not yet proved the secret, and it is the oldest");
}

static struct session *peer_joined(struct server *server, uint64_t peer)
{
    if (server->unauthenticated == MAX_UNAUTHENTICATED)
        drop_oldest_unauthenticated(server);
    struct session *const session = calloc(1, sizeof *session);
    if (!session) {
        cli_note("a new peer: dropped: there is no memory for it");
        pindown_fabric_disconnect(server->fabric, peer);
        return NULL;
    }
    session->server = server;
    session->jobs =
        (struct jobs){.route = {.store = &server->store, .fabric = server->fabric, .peer = peer},
                      .chunks = &server->chunks,
                      .flusher = &server->flusher,
                      .owner = session};
    if (pindown_fabric_peer_address(server->fabric, peer, &session->address) != 0)
        strcpy(session->address.text, "a peer that has left");
    TAILQ_INSERT_TAIL(&server->sessions, session, link);
    server->unauthenticated++;
    return session;
}

static struct session *peer_left(const struct server *server,
                                 const struct pindown_completion *event)
{
    struct session *session = TAILQ_FIRST(&server->sessions);
    while (session && session->jobs.route.peer != event->peer)
        session = TAILQ_NEXT(session, link);
    if (!session)
        return NULL;
    if (event->error)
        log_drop(session, event->why);
    end(session, NULL);
    session->left = true;
    return session;
}

void session_handle(struct server *server, const struct pindown_completion *completion)
{
    struct session *session = NULL;
    if (completion->kind == PINDOWN_PEER_JOINED) {
        session = peer_joined(server, completion->peer);
    } else if (completion->kind == PINDOWN_PEER_LEFT) {
        session = peer_left(server, completion);
    } else if (completion->kind == PINDOWN_OP_RECV) {
        session = completion->context;
        request_arrived(session, completion);
    } else {
        struct job *const job = completion->context;
        const char *failure = NULL;
        session = job->jobs->owner;
        if (job_complete(job, completion, &failure))
            finish(job, failure);
    }
    if (session)
        advance(session);
}

void session_free_all(struct server *server)
{
    for (struct session *session = TAILQ_FIRST(&server->sessions), *next; session; session = next) {
        next = TAILQ_NEXT(session, link);
        jobs_abandon(&session->jobs);
        free_session(session);
    }
}
