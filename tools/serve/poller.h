/* SPDX-License-Identifier: MIT */
/*
 * A client's second thread. It polls the endpoint, so that the server's transfers go on, and its
 * pings are answered, while the main thread is busy with the local file or blocked on it.
 */
#ifndef SERVE_POLLER_H
#define SERVE_POLLER_H

#include <pindown/fabric.h>

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

/* It starts as zero. */
struct poller {
    struct pindown_fabric *fabric; /* NULL while there is no thread */
    pthread_t thread;
    bool yields;        /* it polls only while the main thread has not done so for a moment */
    atomic_bool away;   /* the main thread has not polled since the poller set this */
    atomic_bool active; /* the poller is polling because of that */
    atomic_bool closing;
};

/* Returns 0 or a negative errno, with pindown_last_error() set. */
int poller_start(struct poller *poller, struct pindown_fabric *fabric);
/* The main thread calls this before it polls. */
void poller_relieve(struct poller *poller);
void poller_stop(struct poller *poller);

#endif
