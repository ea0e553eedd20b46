/* SPDX-License-Identifier: MIT */
/* Finds room for a request, and hands it to a transfer or to the flusher. */
#include "jobs.h"

#include <errno.h>
#include <stdlib.h>

int jobs_add(struct jobs *jobs, const struct wire_message *request, struct job **job)
{
    if (jobs->count == WIRE_WINDOW)
        return -EAGAIN;
    struct job *const made = malloc(sizeof *made);
    if (!made)
        return -ENOMEM;
    *made = (struct job){
        .jobs = jobs,
        .request = *request,
        .transfer = {.route = &jobs->route, .request = &made->request, .context = made},
        .flush = {.writes = &jobs->writes, .context = made},
    };
    const int error = request->kind == WIRE_FLUSH
                          ? 0
                          : chunks_borrow(jobs->chunks, &jobs->borrower, &made->transfer.chunk);
    if (error) {
        free(made);
        return error;
    }
    LIST_INSERT_HEAD(&jobs->all, made, link);
    jobs->count++;
    *job = made;
    return 0;
}

static bool is_over(const struct job *job, enum transfer_result result, const char **failure)
{
    if (result == TRANSFER_DONE && job->request.kind == WIRE_WRITE)
        flusher_note_write(job->jobs->flusher, &job->jobs->writes, job->request.offset,
                           job->request.length);
    *failure = result == TRANSFER_FAILED ? job->transfer.why : NULL;
    return result != TRANSFER_PENDING;
}

bool job_start(struct job *job, const char **failure)
{
    if (job->request.kind != WIRE_FLUSH)
        return is_over(job, transfer_start(&job->transfer), failure);
    *failure = flusher_enqueue(job->jobs->flusher, &job->flush, job->request.length);
    return *failure != NULL;
}

bool job_complete(struct job *job, const struct pindown_completion *completion,
                  const char **failure)
{
    return is_over(job, transfer_complete(&job->transfer, completion), failure);
}

void job_free(struct job *job)
{
    struct jobs *const jobs = job->jobs;
    if (job->transfer.chunk)
        chunks_give_back(jobs->chunks, &jobs->borrower, job->transfer.chunk);
    LIST_REMOVE(job, link);
    jobs->count--;
    free(job);
}

void jobs_abandon(struct jobs *jobs)
{
    for (struct job *job = LIST_FIRST(&jobs->all), *next; job; job = next) {
        next = LIST_NEXT(job, link);
        free(job);
    }
}
