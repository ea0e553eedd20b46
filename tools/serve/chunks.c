/* SPDX-License-Identifier: MIT */
/* Lends chunks, takes them back, and frees those that nobody needs. */
#include "chunks.h"

#include "now.h"
#include "wire.h"

#include <errno.h>
#include <string.h>

enum { TRIM_EVERY_MS = 2000 };

void chunks_init(struct chunks *chunks, struct pindown_pool *pool, struct pindown_cache *cache,
                 unsigned limit)
{
    *chunks = (struct chunks){.pool = pool, .cache = cache, .limit = limit};
}

int chunks_borrow(struct chunks *chunks, struct borrower *borrower, void **chunk)
{
    if (borrower->held && chunks->lent + borrower->held >= chunks->limit)
        return -EAGAIN;
    if (chunks->idle_count) {
        *chunk = chunks->idle[--chunks->idle_count];
    } else {
        const int error = pindown_pool_alloc(chunks->pool, WIRE_CHUNK, chunk);
        if (error)
            return borrower->held ? -EAGAIN : error;
    }
    if (chunks->unused > chunks->idle_count)
        chunks->unused = chunks->idle_count;
    chunks->lent++;
    borrower->held++;
    return 0;
}

/* Without the invalidation, the pages would stay pinned until the cache was next used. */
static void discard(const struct chunks *chunks, void *chunk)
{
    pindown_invalidate(chunks->cache, chunk, WIRE_CHUNK);
    pindown_pool_free(chunks->pool, chunk);
}

void chunks_give_back(struct chunks *chunks, struct borrower *borrower, void *chunk)
{
    chunks->lent--;
    borrower->held--;
    if (chunks->idle_count < chunks->limit)
        chunks->idle[chunks->idle_count++] = chunk;
    else
        discard(chunks, chunk);
}

int chunks_trim(struct chunks *chunks)
{
    const uint64_t now = cli_now_ns();
    if ((now - chunks->trimmed_ns) / 1000000 >= TRIM_EVERY_MS) {
        for (unsigned i = 0; i < chunks->unused; i++)
            discard(chunks, chunks->idle[i]);
        chunks->idle_count -= chunks->unused;
        memmove(chunks->idle, chunks->idle + chunks->unused,
                chunks->idle_count * sizeof *chunks->idle);
        chunks->unused = chunks->idle_count;
        chunks->trimmed_ns = now;
    }
    return chunks->idle_count ? TRIM_EVERY_MS - (int)((now - chunks->trimmed_ns) / 1000000) : -1;
}
