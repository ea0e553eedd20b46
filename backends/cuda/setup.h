/* SPDX-License-Identifier: MIT */
/*
 * What is done once: the self-test for the process, and CU_CTX_SYNC_MEMOPS for each context. Both
 * can wait for a running kernel, which may itself wait for the transfer that a get is for. So a
 * thread of their own does them, and callers wait for it for a bounded time.
 */
#ifndef PD_CUDA_SETUP_H
#define PD_CUDA_SETUP_H

#include "query.h"

struct pd_cuda_readiness {
    bool proved;       /* the source has passed the self-test */
    bool synchronizes; /* the context has the flag, or the driver has no such flag */
};

/* For the context that is current. needs_flag is false if that is not worth a wait. */
struct pd_cuda_readiness pd_cuda_set_up(CUcontext context, enum pd_cuda_source source,
                                        bool needs_flag);
/* Waits for the thread, if it runs, since the program may be about to destroy its context. */
void pd_cuda_await_setup(void);
/* Notes, for the description, that there was memory from none of the known sources. */
void pd_cuda_note_unknown(void);
/* Call it in a forked child, in which another thread may have held the lock. */
void pd_cuda_setup_after_fork(void);
/* An adapter's describe. */
void pd_cuda_describe(void *unused, char *text, size_t size);

#endif
