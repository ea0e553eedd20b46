/* SPDX-License-Identifier: MIT */
/* A thread's ring of blocks of slots. Only the thread that has the ring uses it. */
#ifndef PD_CACHE_RING_H
#define PD_CACHE_RING_H

#include "cache/refs.h"

struct pd_ring {
    struct pd_block *current; /* has the cursor */
    struct pd_block *spares;  /* have left the ring, and may still have references in them */
    struct pd_zone *zone;     /* where new blocks come from */
    unsigned calm;            /* how many blocks in a row were found to have room */
};

void pd_ring_init(struct pd_ring *ring, struct pd_block *first, struct pd_zone *zone);
/* Moves the cursor to a free slot, and returns that. NULL if there is no room for another. */
struct pd_ref *pd_ring_advance(struct pd_ring *ring, struct pd_ref **cursor);

#ifdef PINDOWN_TEST_POINTS
/* Checks the ring, and calls check() for each of its blocks and spares. */
const char *pd_ring_check(const struct pd_ring *ring,
                          const char *(*check)(const struct pd_block *block));
#endif

#endif
