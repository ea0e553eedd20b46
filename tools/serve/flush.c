/* SPDX-License-Identifier: MIT */
/* Batches flush requests into syncs, and judges each request once its sync has ended. */
#include "flush.h"

#include <stdio.h>
#include <string.h>

void flusher_init(struct flusher *flusher, const struct store *store, struct pindown_fabric *fabric)
{
    *flusher = (struct flusher){.store = store, .fabric = fabric};
    STAILQ_INIT(&flusher->waiting);
    STAILQ_INIT(&flusher->syncing);
}

void flusher_stop(struct flusher *flusher)
{
    if (flusher->running)
        pthread_join(flusher->thread, NULL);
    flusher->running = false;
}

void flusher_note_write(const struct flusher *flusher, struct writes *writes, uint64_t offset,
                        uint64_t len)
{
    if (writes->bytes == 0)
        writes->sync_failures = flusher->failures;
    writes->bytes += len;
    if (writes->end < offset + len)
        writes->end = offset + len;
}

const char *flusher_enqueue(struct flusher *flusher, struct flush *flush, uint64_t bytes)
{
    if (flush->writes->failed)
        return "an earlier write of this session failed";
    if (flush->writes->bytes != bytes)
        return "the flush does not match what this session has written so far";
    STAILQ_INSERT_TAIL(&flusher->waiting, flush, link);
    return NULL;
}

static void *sync_thread(void *argument)
{
    struct flusher *const flusher = argument;
    flusher->error = store_sync(flusher->store);
    if (flusher->error)
        snprintf(flusher->why, sizeof flusher->why, "%s", pindown_last_error());
    atomic_store(&flusher->finished, true);
    pindown_fabric_wake(flusher->fabric);
    return NULL;
}

static void start_sync(struct flusher *flusher)
{
    STAILQ_CONCAT(&flusher->syncing, &flusher->waiting);
    const int error = pthread_create(&flusher->thread, NULL, sync_thread, flusher);
    flusher->running = !error;
    if (error) {
        flusher->error = -error;
        snprintf(flusher->why, sizeof flusher->why, "cannot start a sync: %s", strerror(error));
    }
}

/*
 * The kernel reports a lost page to one sync only, and marks it clean. So a sync that succeeds
 * proves nothing to a session that had written before some other sync failed.
 */
static const char *why_not_durable(const struct flusher *flusher, const struct writes *writes)
{
    if (flusher->error)
        return flusher->why;
    if (writes->bytes && writes->sync_failures != flusher->failures)
        return "a sync failed after this session began to write, so its data may be lost";
    if (pd_storage_check_range(&flusher->store->storage, 0, writes->end) != 0)
        return "the file shrank, and no longer holds all that was written";
    return NULL;
}

struct flush *flusher_take_finished(struct flusher *flusher, const char **failure)
{
    if (atomic_exchange(&flusher->finished, false)) {
        flusher_stop(flusher);
        flusher->failures += flusher->error != 0;
    }
    if (STAILQ_EMPTY(&flusher->syncing) && !STAILQ_EMPTY(&flusher->waiting))
        start_sync(flusher);
    struct flush *const flush = STAILQ_FIRST(&flusher->syncing);
    if (flusher->running || !flush)
        return NULL;
    STAILQ_REMOVE_HEAD(&flusher->syncing, link);
    *failure = why_not_durable(flusher, flush->writes);
    return flush;
}
