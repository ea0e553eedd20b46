/* SPDX-License-Identifier: MIT */
/*
 * The server's staging buffers, of WIRE_CHUNK bytes each, shared out among its clients.
 *
 * A client can always borrow one, so it makes progress whatever the others do. It gets more while
 * it holds less than is left, so one that stalls leaves half to the others. A chunk that comes back
 * is kept for the next loan, since the pool would unmap it, and verbs would have to register
 * another.
 */
#ifndef SERVE_CHUNKS_H
#define SERVE_CHUNKS_H

#include <pindown/pool.h>

enum { CHUNKS_MAX_LIMIT = 256 };

struct chunks {
    struct pindown_pool *pool;
    struct pindown_cache *cache;
    unsigned limit, lent;
    void *idle[CHUNKS_MAX_LIMIT]; /* a stack: the top one is the likeliest to be in a CPU's cache */
    unsigned idle_count;
    unsigned unused; /* the lowest idle_count since the last trim */
    uint64_t trimmed_ns;
};

/* What one client has on loan. It starts as zero. */
struct borrower {
    unsigned held;
};

/* The chunks go when the pool is closed. */
void chunks_init(struct chunks *chunks, struct pindown_pool *pool, struct pindown_cache *cache,
                 unsigned limit);

/*
 * Returns 0, or -EAGAIN if the borrower must first give one back. Any other error means that it has
 * none and there is no memory, and sets pindown_last_error().
 */
int chunks_borrow(struct chunks *chunks, struct borrower *borrower, void **chunk);
void chunks_give_back(struct chunks *chunks, struct borrower *borrower, void *chunk);

/* Frees the chunks that have lain idle for a while. Returns the ms until its next call, or -1. */
int chunks_trim(struct chunks *chunks);

#endif
