/* SPDX-License-Identifier: MIT */
/* One client: its handshake, and the life of each request. */
#include "server.h"

#include "cli.h"
#include "now.h"

#include <errno.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>

enum { LOG_LINES_PER_SECOND = 10, PARTING_MS = 2000 };
_Static_assert((int)WIRE_DESCRIPTOR == (int)PINDOWN_DESCRIPTOR_SIZE,
               "the wire format would change");

/* Limited, so that a stranger cannot fill the disk that holds the log. */
static void log_event(const struct session *session, const char *event, const char *why)
{
    struct server *const server = session->server;
    const uint64_t second = cli_now_ns() / 1000000000;
    if (second != server->log_second) {
        server->log_second = second;
        server->log_lines = 0;
    }
    if (server->log_lines++ < LOG_LINES_PER_SECOND)
        cli_note("%s: %s: %s", session->address.text, event, why);
}

/* Every operation with the peer now completes, so each job comes to retire(). */
static void end(struct session *session)
{
    if (session->state == SESSION_ENDED)
        return;
    session->state = SESSION_ENDED;
    *(session->admitted ? &session->server->clients : &session->server->strangers) -= 1;
    pindown_fabric_disconnect(session->server->fabric, session->peer);
}

static void free_session(struct session *session)
{
    for (size_t i = 0; i < WIRE_WINDOW; i++)
        pindown_pool_free(session->server->pool, session->jobs[i].chunk);
    TAILQ_REMOVE(&session->server->sessions, session, link);
    sodium_memzero(&session->key, sizeof session->key);
    free(session);
}

static void retire(const struct job *job)
{
    struct session *const session = job->session;
    end(session);
    if (--session->active)
        return;
    struct server *const server = session->server;
    free_session(session);
    /* Else freed chunks stay pinned until the next client makes the cache look. */
    if (TAILQ_EMPTY(&server->sessions))
        pindown_trim(pindown_fabric_cache(server->fabric));
}

/* A client may idle for as long as it likes. A stranger may not. */
static void await_request(struct job *job)
{
    const struct session *const session = job->session;
    const int limit = session->state == SESSION_OPEN      ? -1
                      : session->state == SESSION_REFUSED ? PARTING_MS
                                                          : session->server->timeout_ms;
    if (session->state == SESSION_ENDED ||
        pindown_fabric_recv(session->server->fabric, session->peer, job->bytes, sizeof job->bytes,
                            limit, job) != 0)
        retire(job);
}

/* No room means that a megabyte of replies lies unread, which no client of ours would allow. */
static void reply(struct job *job, struct wire_message *message)
{
    struct session *const session = job->session;
    message->sequence = job->request.sequence;
    const size_t len = wire_encode(message, &session->key, job->bytes);
    if (pindown_fabric_inject(session->server->fabric, session->peer, job->bytes, len) != 0)
        end(session);
    await_request(job);
}

/* The connection stays for a moment, so that the reason arrives. */
static void refuse(struct job *job, const char *why)
{
    log_event(job->session, "refused", why);
    job->session->state = SESSION_REFUSED;
    struct wire_message message = {.kind = WIRE_REFUSED};
    wire_set_text(&message, why);
    reply(job, &message);
}

void session_answer(struct job *job, const char *failure)
{
    struct wire_message message = {.kind = failure ? WIRE_FAILED : WIRE_DONE};
    if (failure) {
        wire_set_text(&message, failure);
        log_event(job->session, "request failed", failure);
        job->session->write_failed |= job->request.kind == WIRE_WRITE;
    }
    reply(job, &message);
}

static void challenge(struct job *job)
{
    struct session *const session = job->session;
    const struct secret *const secret = &session->server->secret;
    struct wire_message message = {.kind = WIRE_CHALLENGE,
                                   .flags = secret->given ? WIRE_HAS_SECRET : 0,
                                   .body_len = WIRE_NONCE};
    randombytes_buf(message.body, WIRE_NONCE);
    session->key = wire_session_key(&secret->key, job->request.body, message.body);
    session->state = SESSION_CHALLENGED;
    reply(job, &message);
}

static int check_open(struct session *session, const struct wire_message *request, uint64_t *size)
{
    const struct server *const server = session->server;
    if (server->clients == SERVER_MAX_CLIENTS)
        return pindown_fail(-EBUSY, "it has %d clients already; try again later",
                            SERVER_MAX_CLIENTS);
    int error = request->flags & WIRE_FOR_WRITING ? store_check_writable(&server->store) : 0;
    if (!error)
        error = store_size(&server->store, size);
    memcpy(session->descriptor, request->body, sizeof session->descriptor);
    return error ? error : transfer_check_descriptor(session);
}

static void admit(struct job *job)
{
    struct session *const session = job->session;
    struct wire_message message = {.kind = WIRE_DONE};
    if (check_open(session, &job->request, &message.length) != 0) {
        refuse(job, pindown_last_error());
        return;
    }
    session->state = SESSION_OPEN;
    session->admitted = true;
    session->server->strangers--;
    session->server->clients++;
    session->active = WIRE_WINDOW;
    for (size_t i = 1; i < WIRE_WINDOW; i++)
        await_request(&session->jobs[i]);
    reply(job, &message);
}

static bool is_expected(enum session_state state, enum wire_kind kind)
{
    return state == SESSION_NEW          ? kind == WIRE_HELLO
           : state == SESSION_CHALLENGED ? kind == WIRE_OPEN
                                         : kind >= WIRE_READ && kind <= WIRE_FLUSH;
}

/* Returns NULL, or why the peer is to be refused. */
static const char *check_request(struct job *job, size_t len)
{
    struct session *const session = job->session;
    if (len > sizeof job->bytes)
        return "an oversized request";
    const char *const fault = wire_decode(job->bytes, len, &job->request);
    if (fault)
        return fault;
    if (!is_expected(session->state, job->request.kind))
        return "a request that is out of place";
    if (session->state != SESSION_NEW && !wire_authentic(job->bytes, len, &session->key))
        return session->admitted ? "an invalid session token"
                                 : "the secret does not match the server's";
    return job->request.sequence == session->next_sequence++ ? NULL
                                                             : "a repeated or missing request";
}

static void request_arrived(struct job *job, const struct pindown_completion *completion)
{
    if (job->session->state >= SESSION_REFUSED ||
        (completion->error && completion->error != -EMSGSIZE)) {
        retire(job);
        return;
    }
    const char *const fault = check_request(job, completion->len);
    if (fault)
        refuse(job, fault);
    else if (job->request.kind == WIRE_HELLO)
        challenge(job);
    else if (job->request.kind == WIRE_OPEN)
        admit(job);
    else if (job->request.kind == WIRE_FLUSH)
        flush_enqueue(job);
    else
        transfer_start(job);
}

void session_complete(const struct pindown_completion *completion)
{
    if (completion->kind == PINDOWN_OP_RECV)
        request_arrived(completion->context, completion);
    else
        transfer_complete(completion->context, completion);
}

/* The oldest goes, so that strangers who sit and wait cannot keep a client out. */
static void drop_a_stranger(const struct server *server)
{
    struct session *session = TAILQ_FIRST(&server->sessions);
    while (session->admitted || session->state == SESSION_ENDED)
        session = TAILQ_NEXT(session, link);
    end(session);
}

void session_start(struct server *server, uint64_t peer)
{
    if (server->strangers == SERVER_MAX_STRANGERS)
        drop_a_stranger(server);
    struct session *const session = calloc(1, sizeof *session);
    if (!session) {
        pindown_fabric_disconnect(server->fabric, peer);
        return;
    }
    session->server = server;
    session->peer = peer;
    session->active = 1;
    if (pindown_fabric_peer_address(server->fabric, peer, &session->address) != 0)
        strcpy(session->address.text, "a peer that has left");
    for (size_t i = 0; i < WIRE_WINDOW; i++)
        session->jobs[i].session = session;
    TAILQ_INSERT_TAIL(&server->sessions, session, link);
    server->strangers++;
    await_request(&session->jobs[0]);
}

void session_free_all(struct server *server)
{
    for (struct session *session = TAILQ_FIRST(&server->sessions), *next; session; session = next) {
        next = TAILQ_NEXT(session, link);
        free_session(session);
    }
}
