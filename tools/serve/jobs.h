/* SPDX-License-Identifier: MIT */
/* The reads, writes and flushes that the server has under way for one client. */
#ifndef SERVE_JOBS_H
#define SERVE_JOBS_H

#include "chunks.h"
#include "flush.h"
#include "transfer.h"

#include <sys/queue.h>

/* A job is the context of its completions and of its flush. */
struct job {
    struct jobs *jobs;
    LIST_ENTRY(job) link;
    struct wire_message request;
    struct transfer transfer; /* serves a read or a write */
    struct flush flush;
};

struct jobs {
    /* The caller sets these four, and zeroes the rest. */
    struct transfer_route route;
    struct chunks *chunks;
    struct flusher *flusher;
    void *owner;

    LIST_HEAD(, job) all;
    unsigned count;
    struct borrower borrower;
    struct writes writes;
};

/*
 * Makes a job for a request. Returns 0; -EAGAIN if the request has to wait until another of these
 * jobs is freed; or -ENOMEM.
 */
int jobs_add(struct jobs *jobs, const struct wire_message *request, struct job **job);

/*
 * These return true if the job is over, and then set *failure to NULL or the reason. A flush that
 * has started is over when flusher_take_finished() returns it.
 */
bool job_start(struct job *job, const char **failure);
bool job_complete(struct job *job, const struct pindown_completion *completion,
                  const char **failure);

void job_free(struct job *job);
/* Call this only after the endpoint is closed. The chunks go with their pool. */
void jobs_abandon(struct jobs *jobs);

#endif
