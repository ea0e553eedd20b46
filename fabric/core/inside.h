/* SPDX-License-Identifier: MIT */
/* What the files of this layer take from each other. */
#ifndef FABRIC_CORE_INSIDE_H
#define FABRIC_CORE_INSIDE_H

#include "core.h"

#include <errno.h>

/* A thread that waits in the library. Its caller sets the first four fields. */
struct pd_waiter {
    pd_ready_fn *ready;
    pd_abandon_fn *abandon; /* NULL if it must not be canceled */
    void *arg;
    bool collects; /* it takes queued completions */

    struct pd_core *core;
    TAILQ_ENTRY(pd_waiter) link; /* in core.waiters */
    bool follows;                /* it sleeps on cond */
    pthread_cond_t cond;
};

/* wait.c */
void pd_read_clock(struct pd_core *core);
/* When there is next something to do, unless a peer brings it sooner. */
int64_t pd_next_work(struct pd_core *core);
bool pd_wait_as(struct pd_core *core, struct pd_waiter *waiter, int64_t deadline);
void pd_wake(struct pd_core *core, struct pd_waiter *waiter);
void pd_wake_collector(struct pd_core *core);
void pd_deliver_wakeup(struct pd_core *core);
/* Setting the timer also makes its descriptor unreadable until that time. */
void pd_set_timer(const struct pd_core *core, int64_t at);
/* Makes user_fd readable while fd is. */
int pd_include_fd(const struct pd_core *core, int fd);

/* op.c */
size_t pd_ops_collect(struct pd_core *core, size_t max, struct pindown_completion *out);

#endif
