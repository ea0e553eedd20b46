/* SPDX-License-Identifier: MIT */
#include "link_network.h"
#include "support/harness.h"

#include <stdlib.h>

enum { MAX_LATE_MS = 60, MAX_DOWN_MS = 30 };

uint64_t random_below(uint64_t *random, uint64_t limit)
{
    return test_random(random) % limit;
}

static bool happens(const struct path *path, unsigned rate, uint64_t *count)
{
    const bool result = rate && random_below(path->random, 1000) < rate;
    *count += result;
    return result;
}

static int64_t lateness(const struct path *path)
{
    return 1 + (int64_t)random_below(path->random, MAX_LATE_MS);
}

void path_open(struct path *path, uint64_t *random, struct path_counts *counts)
{
    *path = (struct path){.counts = counts, .delay = 1};
    path->random = random;
    TAILQ_INIT(&path->queue);
}

void path_close(struct path *path)
{
    PD_EACH (struct datagram, datagram, &path->queue)
        free(datagram);
}

static void enqueue(struct path *path, const struct datagram *datagram, int64_t due)
{
    struct datagram *const copy = malloc(sizeof *copy);
    CHECK(copy);
    *copy = *datagram;
    copy->due = due;
    copy->connection = path->connection;
    struct datagram *before = TAILQ_LAST(&path->queue, datagram_list);
    while (before && before->due > due)
        before = TAILQ_PREV(before, datagram_list, link);
    if (before)
        TAILQ_INSERT_AFTER(&path->queue, before, copy, link);
    else
        TAILQ_INSERT_HEAD(&path->queue, copy, link);
}

/* The old connection loses its tail, and delivers the rest late: perhaps after the new one. */
static void reconnect(struct path *path, int64_t now)
{
    const int64_t cut = now + (int64_t)random_below(path->random, (uint64_t)path->delay + 1);
    const int64_t late = lateness(path);
    PD_EACH (struct datagram, datagram, &path->queue) {
        if (datagram->connection == path->connection && datagram->due > cut) {
            TAILQ_REMOVE(&path->queue, datagram, link);
            free(datagram);
            path->counts->lost++;
        } else {
            datagram->due += late;
        }
    }
    path->connection++;
    path->down_until = now + (int64_t)random_below(path->random, MAX_DOWN_MS);
}

bool path_post(struct path *path, int64_t now, int64_t duration, const struct datagram *datagram)
{
    const struct fault_rates *const faults = &path->faults;
    struct path_counts *const counts = path->counts;
    if (now < path->down_until || happens(path, faults->refusal, &counts->refused))
        return false;
    path->busy_until = (path->busy_until > now ? path->busy_until : now) + duration;
    const int64_t due = path->busy_until + path->delay;
    if (happens(path, faults->reordering, &counts->reordered))
        enqueue(path, datagram, due + lateness(path));
    else if (!happens(path, faults->loss, &counts->lost))
        enqueue(path, datagram, due);
    if (happens(path, faults->duplication, &counts->duplicated))
        enqueue(path, datagram, due + lateness(path));
    if (happens(path, faults->reconnection, &counts->reconnected))
        reconnect(path, now);
    return true;
}

bool path_take(struct path *path, int64_t now, struct datagram *datagram)
{
    struct datagram *const first = TAILQ_FIRST(&path->queue);
    if (!first || first->due > now)
        return false;
    TAILQ_REMOVE(&path->queue, first, link);
    *datagram = *first;
    free(first);
    if (datagram->connection < path->newest_heard)
        path->counts->outlived++;
    else
        path->newest_heard = datagram->connection;
    return true;
}
