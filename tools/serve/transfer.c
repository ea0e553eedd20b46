/* SPDX-License-Identifier: MIT */
/* Moves one chunk between the file and a client's staging region. */
#include "server.h"

#include <errno.h>

enum { MAX_TRIES = 4 };

static int open_staging(const struct session *session, struct pindown_remote **staging)
{
    return pindown_remote_open(session->server->fabric, session->peer, session->descriptor,
                               sizeof session->descriptor, staging);
}

int transfer_check_descriptor(const struct session *session)
{
    struct pindown_remote *staging = NULL;
    const int error = open_staging(session, &staging);
    pindown_remote_close(staging);
    return error;
}

static int fetch(struct job *job, struct pindown_remote *staging)
{
    const struct wire_message *const request = &job->request;
    const int error = pindown_remote_read(staging, request->staging, job->chunk, request->length,
                                          job->session->server->timeout_ms, job);
    job->pending += !error;
    return error;
}

/* The flush keeps the reply from reaching the client before the bytes do. */
static int deliver(struct job *job, struct pindown_remote *staging)
{
    const struct wire_message *const request = &job->request;
    const int limit = job->session->server->timeout_ms;
    int error =
        pindown_remote_write(staging, request->staging, job->chunk, request->length, limit, job);
    job->pending += !error;
    if (!error)
        error = pindown_remote_flush(staging, request->staging, request->length,
                                     PINDOWN_FLUSH_VISIBLE, limit, job);
    job->pending += !error;
    return error;
}

/* Each try has a remote of its own, since one failed write fails every later flush on a remote. */
static void try_once(struct job *job)
{
    struct pindown_remote *staging = NULL;
    job->tries++;
    job->error = open_staging(job->session, &staging);
    if (!job->error)
        job->error = (job->request.kind == WIRE_WRITE ? fetch : deliver)(job, staging);
    job->why = "the transfer could not be confirmed";
    pindown_remote_close(staging);
    if (!job->pending)
        session_answer(job, pindown_last_error());
}

static int prepare(struct job *job)
{
    const struct server *const server = job->session->server;
    const struct wire_message *const request = &job->request;
    const int error = job->chunk ? 0 : pindown_pool_alloc(server->pool, WIRE_CHUNK, &job->chunk);
    if (error)
        return error;
    return request->kind == WIRE_WRITE
               ? store_check_writable(&server->store)
               : store_read(&server->store, job->chunk, request->length, request->offset);
}

void transfer_start(struct job *job)
{
    job->tries = 0;
    if (prepare(job) == 0)
        try_once(job);
    else
        session_answer(job, pindown_last_error());
}

static int finish_write(const struct job *job)
{
    struct session *const session = job->session;
    const struct wire_message *const request = &job->request;
    if (session->written == 0)
        session->sync_failures = session->server->flusher.failures;
    const int error =
        store_write(&session->server->store, job->chunk, request->length, request->offset);
    if (error)
        return error;
    session->written += request->length;
    if (session->written_end < request->offset + request->length)
        session->written_end = request->offset + request->length;
    return 0;
}

/*
 * On verbs, giving up on one client can cut the connections of all, and their transfers in flight
 * fail with -EIO. Repeating one is safe: the client leaves its slot alone until it has the answer.
 */
void transfer_complete(struct job *job, const struct pindown_completion *completion)
{
    if (completion->error && !job->error) {
        job->error = completion->error;
        job->why = *completion->why ? completion->why : "the transfer failed";
    }
    if (--job->pending)
        return;
    if (job->error == -EIO && job->tries < MAX_TRIES)
        try_once(job);
    else if (job->error)
        session_answer(job, job->why);
    else if (job->request.kind == WIRE_WRITE && finish_write(job) != 0)
        session_answer(job, pindown_last_error());
    else
        session_answer(job, NULL);
}
