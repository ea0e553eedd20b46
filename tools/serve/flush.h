/* SPDX-License-Identifier: MIT */
/* Syncs the served file, and decides whether a client may be told that its writes are durable. */
#ifndef SERVE_FLUSH_H
#define SERVE_FLUSH_H

#include "store.h"
#include "wire.h"

#include <pindown/fabric.h>

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

/* What one session has written so far. It starts as zero. */
struct writes {
    uint64_t bytes, end;
    uint64_t sync_failures; /* the flusher's count at the session's first write */
    bool failed;
};

/* One flush request. The caller sets the first two fields. */
struct flush {
    const struct writes *writes;
    void *context;
    STAILQ_ENTRY(flush) link;
};

STAILQ_HEAD(flush_queue, flush);

/* One sync runs at a time, on a thread of its own, for all flushes that came before it began. */
struct flusher {
    const struct store *store;
    struct pindown_fabric *fabric; /* is woken when a sync ends */
    struct flush_queue waiting, syncing;
    pthread_t thread;
    bool running;
    atomic_bool finished; /* the thread's result is read only after pthread_join() */
    int error;
    char why[WIRE_MAX_BODY];
    uint64_t failures;
};

void flusher_init(struct flusher *flusher, const struct store *store,
                  struct pindown_fabric *fabric);

/* Waits for the sync that is running, if there is one. */
void flusher_stop(struct flusher *flusher);

/* Adds a write that succeeded to a session's writes. */
void flusher_note_write(const struct flusher *flusher, struct writes *writes, uint64_t offset,
                        uint64_t len);

/* Queues a flush from a client that claims to have written "bytes". Returns NULL, or why not. */
const char *flusher_enqueue(struct flusher *flusher, struct flush *flush, uint64_t bytes);

/*
 * Returns a flush whose sync has ended, and sets *failure to NULL if its writes are durable or to
 * the reason if not. Call it until it returns NULL: that last call starts the next sync.
 */
struct flush *flusher_take_finished(struct flusher *flusher, const char **failure);

#endif
