/* SPDX-License-Identifier: MIT */
/* Decides whether a client may be told that its writes are durable. */
#include "server.h"

#include <stdio.h>
#include <string.h>

void flush_init(struct flusher *flusher)
{
    STAILQ_INIT(&flusher->waiting);
    STAILQ_INIT(&flusher->syncing);
}

void flush_enqueue(struct job *job)
{
    const struct session *const session = job->session;
    if (session->write_failed)
        session_answer(job, "an earlier write of this session failed");
    else if (session->written != job->request.length)
        session_answer(job, "the flush does not match what this session has written so far");
    else
        STAILQ_INSERT_TAIL(&session->server->flusher.waiting, job, flushes);
}

static void *sync_thread(void *argument)
{
    struct server *const server = argument;
    struct flusher *const flusher = &server->flusher;
    flusher->error = store_sync(&server->store);
    if (flusher->error)
        snprintf(flusher->why, sizeof flusher->why, "%s", pindown_last_error());
    atomic_store(&flusher->finished, true);
    pindown_fabric_wake(server->fabric);
    return NULL;
}

/*
 * The kernel reports a lost page to one sync only, and marks it clean. So a sync that succeeds
 * proves nothing to a session that had written before some other sync failed.
 */
static const char *verdict(const struct server *server, const struct session *session)
{
    if (server->flusher.error)
        return server->flusher.why;
    if (session->written && session->sync_failures != server->flusher.failures)
        return "a sync failed after this session began to write, so its data may be lost";
    if (store_check_range(&server->store, session->written_end, 0) != 0)
        return "the file shrank, and no longer holds all that was written";
    return NULL;
}

static void answer_all(struct server *server)
{
    struct flusher *const flusher = &server->flusher;
    while (!STAILQ_EMPTY(&flusher->syncing)) {
        struct job *const job = STAILQ_FIRST(&flusher->syncing);
        STAILQ_REMOVE_HEAD(&flusher->syncing, flushes);
        session_answer(job, verdict(server, job->session));
    }
}

void flush_stop(struct flusher *flusher)
{
    if (flusher->running)
        pthread_join(flusher->thread, NULL);
    flusher->running = false;
}

void flush_advance(struct server *server)
{
    struct flusher *const flusher = &server->flusher;
    if (atomic_exchange(&flusher->finished, false)) {
        flush_stop(flusher);
        flusher->failures += flusher->error != 0;
        answer_all(server);
    }
    if (flusher->running || STAILQ_EMPTY(&flusher->waiting))
        return;
    STAILQ_CONCAT(&flusher->syncing, &flusher->waiting);
    const int error = pthread_create(&flusher->thread, NULL, sync_thread, server);
    flusher->running = !error;
    if (error) {
        flusher->error = -error;
        snprintf(flusher->why, sizeof flusher->why, "cannot start a sync: %s", strerror(error));
        answer_all(server);
    }
}
