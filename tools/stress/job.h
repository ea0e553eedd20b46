/* SPDX-License-Identifier: MIT */
/* The server's work on one request, in stages that never wait: a client may stall at any point. */
#ifndef STRESS_JOB_H
#define STRESS_JOB_H

#include "wire.h"

enum stage { STAGE_PREPARE, STAGE_MOVE, STAGE_MOVED, STAGE_FLUSHED, STAGE_REPLY, STAGE_REPLIED };

/* The caller sets the request, and zeroes the rest. */
struct job {
    struct request request;
    enum stage stage;
    int result; /* of the operation that it last waited for */
    int error;  /* what the reply says */
    unsigned char *buffer;
    struct pindown_remote *remote;
    unsigned char short_reply[REPLY_SIZE];
};

enum job_state {
    JOB_POSTED,    /* on completion, perhaps in another thread, set result and advance */
    JOB_STALLED,   /* there is no room now: advance again later */
    JOB_ANSWERED,  /* the reply is on its way, with error in it */
    JOB_CUT_SHORT, /* no reply could be sent */
};

enum job_state job_advance(struct job *job, struct pindown_fabric *fabric, uint64_t peer,
                           void *context);

/* Frees what a job holds. Do not call it while the job is posted. */
void job_end(struct job *job);

#endif
