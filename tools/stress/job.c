/* SPDX-License-Identifier: MIT */
/* Takes one request through its stages: prepare a buffer, transfer it, and reply. */
#include "job.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>

/* The limit for the buffers of all jobs together. */
#define MAX_BUFFERED ((size_t)2 << 30)
static atomic_size_t buffered;

/* The endpoint's limit on a silent peer bounds every operation. */
enum { NO_LIMIT = -1 };

static size_t buffer_len(const struct job *job)
{
    return REPLY_SIZE + (size_t)job->request.size;
}

/*
 * Each request gets a new buffer from malloc, as in a simple server. So addresses are reused with
 * new pages, which is what tests the cache.
 */
static int prepare(struct job *job, struct pindown_fabric *fabric, uint64_t peer)
{
    const struct request *const request = &job->request;
    const size_t len = buffer_len(job);
    const bool room = atomic_fetch_add(&buffered, len) + len <= MAX_BUFFERED;
    job->buffer = room ? malloc(len) : NULL;
    if (!job->buffer) {
        atomic_fetch_sub(&buffered, len);
        return room ? -ENOMEM : -EAGAIN;
    }
    if (request->kind != KIND_READ)
        payload_fill(request->seed, job->buffer + REPLY_SIZE, request->size);
    if (!is_rma(request->kind))
        return 0;
    const int error = pindown_remote_open(fabric, peer, request->descriptor,
                                          sizeof request->descriptor, &job->remote);
    return error == -EBADMSG ? -EINVAL : error;
}

static int move(const struct job *job, void *context)
{
    const struct request *const request = &job->request;
    unsigned char *const payload = job->buffer + REPLY_SIZE;
    return request->kind == KIND_READ ? pindown_remote_read(job->remote, request->offset, payload,
                                                            request->size, NO_LIMIT, context)
                                      : pindown_remote_write(job->remote, request->offset, payload,
                                                             request->size, NO_LIMIT, context);
}

static int reply(struct job *job, struct pindown_fabric *fabric, uint64_t peer, void *context)
{
    const struct request *const request = &job->request;
    unsigned char *const bytes = job->error ? job->short_reply : job->buffer;
    const size_t len = job->error ? REPLY_SIZE : reply_len(request);
    reply_encode(request, job->error, bytes);
    if (request->kind == KIND_INJECT)
        return pindown_fabric_inject(fabric, peer, bytes, len);
    if (request->kind == KIND_MSG)
        return pindown_fabric_send(fabric, peer, bytes, len, NO_LIMIT, context);
    return pindown_fabric_send_tagged(fabric, peer, reply_tag(request), bytes, len, NO_LIMIT,
                                      context);
}

/*
 * Runs one stage. Returns 1 if it posted an operation, 0 if the next can follow, or an error. The
 * next stage is set before posting, since the completion may reach another thread at once.
 */
static int run_stage(struct job *job, struct pindown_fabric *fabric, uint64_t peer, void *context)
{
    const struct request request = job->request;
    int error;
    switch (job->stage++) {
    case STAGE_PREPARE:
        if (!is_rma(request.kind) || !request.size)
            job->stage = STAGE_REPLY;
        return prepare(job, fabric, peer);
    case STAGE_MOVE:
        error = move(job, context);
        break;
    case STAGE_MOVED:
        if (job->result)
            return job->result;
        if (request.kind == KIND_READ)
            return payload_check(request.seed, job->buffer + REPLY_SIZE, request.size) <
                           request.size
                       ? -EBADMSG
                       : 0;
        error = pindown_remote_flush(job->remote, request.offset, request.size,
                                     PINDOWN_FLUSH_VISIBLE, NO_LIMIT, context);
        break;
    case STAGE_FLUSHED:
        return job->result;
    default:
        job->result = 0;
        error = reply(job, fabric, peer, context);
        if (request.kind == KIND_INJECT)
            return error;
    }
    return error ? error : 1;
}

enum job_state job_advance(struct job *job, struct pindown_fabric *fabric, uint64_t peer,
                           void *context)
{
    while (job->stage != STAGE_REPLIED) {
        const enum stage stage = job->stage;
        const int result = run_stage(job, fabric, peer, context);
        if (result > 0)
            return JOB_POSTED;
        if (result == -EAGAIN && job->result != -EAGAIN) {
            job->stage = stage;
            return JOB_STALLED;
        }
        if (result && job->error)
            return JOB_CUT_SHORT;
        if (result) {
            job->error = result;
            job->stage = STAGE_REPLY;
        }
    }
    return job->result ? JOB_CUT_SHORT : JOB_ANSWERED;
}

void job_end(struct job *job)
{
    pindown_remote_close(job->remote);
    if (job->buffer)
        atomic_fetch_sub(&buffered, buffer_len(job));
    free(job->buffer);
}
