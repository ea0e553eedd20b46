/* SPDX-License-Identifier: MIT */
/*
 * Takes each peer through the handshake, and then checks, serves and answers its requests.
 *
 * A session has WIRE_WINDOW jobs, each of which receives a request from its own peer, serves it,
 * and receives the next. So a client that stalls or floods holds up nobody but itself.
 */
#include "session.h"

#include "cli.h"
#include "now.h"
#include "transfer.h"

#include <errno.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_CLIENTS = 256, MAX_UNAUTHENTICATED = 256 };
enum { LOG_LINES_PER_SECOND = 10, REFUSAL_LINGER_MS = 2000 };
_Static_assert((int)WIRE_DESCRIPTOR == (int)PINDOWN_DESCRIPTOR_SIZE,
               "the wire format would change");

struct job {
    struct session *session;
    struct wire_message request;
    struct transfer transfer; /* serves a read or a write */
    struct flush flush;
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
    bool admitted;   /* the peer has proved that it has the secret, and counts as a client */
    unsigned active; /* jobs under way; the session is freed with the last */
    uint64_t next_sequence;
    struct pindown_address address;
    struct secret_nonces nonces;
    struct wire_key key;
    struct transfer_route route;
    struct writes writes;
    struct job jobs[WIRE_WINDOW];
};

/* The rate is limited, so that an unauthenticated peer cannot fill the log's disk. */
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

/* Disconnecting completes every operation with the peer, so each job then reaches retire(). */
static void end(struct session *session)
{
    if (session->state == SESSION_ENDED)
        return;
    session->state = SESSION_ENDED;
    *(session->admitted ? &session->server->clients : &session->server->unauthenticated) -= 1;
    pindown_fabric_disconnect(session->server->fabric, session->route.peer);
}

static void free_session(struct session *session)
{
    for (size_t i = 0; i < WIRE_WINDOW; i++)
        transfer_free_chunk(&session->jobs[i].transfer);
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
    /* Without this, the freed chunks would stay pinned until another client used the cache. */
    if (TAILQ_EMPTY(&server->sessions))
        pindown_trim(pindown_fabric_cache(server->fabric));
}

/* A client may idle for as long as it likes, but an unauthenticated peer gets a time limit. */
static void await_request(struct job *job)
{
    const struct session *const session = job->session;
    const int limit = session->state == SESSION_OPEN      ? -1
                      : session->state == SESSION_REFUSED ? REFUSAL_LINGER_MS
                                                          : session->server->timeout_ms;
    if (session->state == SESSION_ENDED ||
        pindown_fabric_recv(session->server->fabric, session->route.peer, job->bytes,
                            sizeof job->bytes, limit, job) != 0)
        retire(job);
}

/*
 * If the reply finds no room, a megabyte of replies lies unread. pindown's own client never lets
 * that happen, so the session ends.
 */
static void reply(struct job *job, struct wire_message *message)
{
    struct session *const session = job->session;
    message->sequence = job->request.sequence;
    const size_t len = wire_encode(message, &session->key, job->bytes);
    if (pindown_fabric_inject(session->server->fabric, session->route.peer, job->bytes, len) != 0)
        end(session);
    await_request(job);
}

/* The connection stays open for a moment, so that the reason reaches the peer. */
static void refuse(struct job *job, const char *why)
{
    log_event(job->session, "refused", why);
    job->session->state = SESSION_REFUSED;
    struct wire_message message = {.kind = WIRE_REFUSED};
    wire_set_text(&message, why);
    reply(job, &message);
}

/* Answers the job's request, with a failure if that is not NULL, and waits for the next. */
static void answer(struct job *job, const char *failure)
{
    struct wire_message message = {.kind = failure ? WIRE_FAILED : WIRE_DONE};
    if (failure) {
        wire_set_text(&message, failure);
        log_event(job->session, "request failed", failure);
        job->session->writes.failed |= job->request.kind == WIRE_WRITE;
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
    memcpy(session->nonces.client, job->request.body, WIRE_NONCE);
    memcpy(session->nonces.server, message.body, WIRE_NONCE);
    session->state = SESSION_CHALLENGED;
    reply(job, &message);
}

static int check_open(struct session *session, const struct wire_message *request, uint64_t *size)
{
    const struct server *const server = session->server;
    if (server->clients == MAX_CLIENTS)
        return pindown_fail(-EBUSY, "it has %d clients already; try again later", MAX_CLIENTS);
    int error = request->flags & WIRE_FOR_WRITING ? store_check_writable(&server->store) : 0;
    if (!error)
        error = store_size(&server->store, size);
    memcpy(session->route.descriptor, request->body, sizeof session->route.descriptor);
    return error ? error : transfer_check_descriptor(&session->route);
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
    session->server->unauthenticated--;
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
    if (session->state == SESSION_CHALLENGED)
        session->key = secret_find_key(&session->server->secret, &session->nonces, job->bytes, len);
    if (session->state != SESSION_NEW && !wire_authentic(job->bytes, len, &session->key))
        return session->admitted ? "an invalid session token" : SECRET_MISMATCH;
    return job->request.sequence == session->next_sequence++ ? NULL
                                                             : "a repeated or missing request";
}

static void answer_if_finished(struct job *job, enum transfer_result result)
{
    struct session *const session = job->session;
    if (result == TRANSFER_DONE && job->request.kind == WIRE_WRITE)
        flusher_note_write(&session->server->flusher, &session->writes, job->request.offset,
                           job->request.length);
    if (result != TRANSFER_PENDING)
        answer(job, result == TRANSFER_FAILED ? job->transfer.why : NULL);
}

static void start_flush(struct job *job)
{
    const char *const failure =
        flusher_enqueue(&job->session->server->flusher, &job->flush, job->request.length);
    if (failure)
        answer(job, failure);
}

void session_answer_flushes(struct server *server)
{
    const char *failure;
    for (const struct flush *flush; (flush = flusher_take_finished(&server->flusher, &failure));)
        answer(flush->context, failure);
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
        start_flush(job);
    else
        answer_if_finished(job, transfer_start(&job->transfer));
}

void session_complete(const struct pindown_completion *completion)
{
    struct job *const job = completion->context;
    if (completion->kind == PINDOWN_OP_RECV)
        request_arrived(job, completion);
    else
        answer_if_finished(job, transfer_complete(&job->transfer, completion));
}

/* Dropping the oldest keeps peers that connect and then idle from locking clients out. */
static void drop_oldest_unauthenticated(const struct server *server)
{
    struct session *session = TAILQ_FIRST(&server->sessions);
    while (session->admitted || session->state == SESSION_ENDED)
        session = TAILQ_NEXT(session, link);
    end(session);
}

void session_start(struct server *server, uint64_t peer)
{
    if (server->unauthenticated == MAX_UNAUTHENTICATED)
        drop_oldest_unauthenticated(server);
    struct session *const session = calloc(1, sizeof *session);
    if (!session) {
        pindown_fabric_disconnect(server->fabric, peer);
        return;
    }
    session->server = server;
    session->route = (struct transfer_route){.store = &server->store,
                                             .pool = server->pool,
                                             .fabric = server->fabric,
                                             .timeout_ms = server->timeout_ms,
                                             .peer = peer};
    session->active = 1;
    if (pindown_fabric_peer_address(server->fabric, peer, &session->address) != 0)
        strcpy(session->address.text, "a peer that has left");
    for (struct job *job = session->jobs; job < session->jobs + WIRE_WINDOW; job++) {
        job->session = session;
        job->transfer =
            (struct transfer){.route = &session->route, .request = &job->request, .context = job};
        job->flush = (struct flush){.writes = &session->writes, .context = job};
    }
    TAILQ_INSERT_TAIL(&server->sessions, session, link);
    server->unauthenticated++;
    await_request(&session->jobs[0]);
}

void session_free_all(struct server *server)
{
    for (struct session *session = TAILQ_FIRST(&server->sessions), *next; session; session = next) {
        next = TAILQ_NEXT(session, link);
        free_session(session);
    }
}
