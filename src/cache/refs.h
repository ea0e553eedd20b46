/* SPDX-License-Identifier: MIT */
/*
 * References. That of a hit is a slot which belongs to its thread (a hazard pointer), so a hit
 * writes nothing that another thread uses. That of a miss is a count in the entry, and so is any
 * other for which no slot can be had.
 *
 *     get                                reaper
 *     store the slot                     end the entry's LIVE
 *     (compiler barrier)                 membarrier: a fence on every thread
 *     is it still LIVE?                  scan the slots
 *
 * Either the get sees the entry dead, or the reaper sees the slot. A put mirrors this: it clears
 * the slot and then looks at the entry, so either it or the reaper sees that the entry can go.
 *
 * Slots come in blocks. A thread takes them at a cursor that goes round a ring of blocks (ring.h).
 * A reaper reads only the blocks that a cursor has visited since the last scan (scan.h).
 */
#ifndef PD_CACHE_REFS_H
#define PD_CACHE_REFS_H

#include <pindown/pindown.h>

#include "os/memory.h"

/* The values and bits of pd_ref.id. It is 0 in a reference that a fork has wiped. */
#define PD_REF_FREE 1U             /* a slot that is not taken */
#define PD_REF_SLOW 0x80000000U    /* its put leaves the fast path, to fence or to count */
#define PD_REF_COUNTED 0x40000000U /* it is no slot, but part of an entry */
#define PD_REF_NODE 0x3fffffffU    /* a slot's entry by name, or an entry's extension by id */

struct pd_ref {
    struct pindown_ref visible;
    _Atomic uint32_t id;
    union {
        /* In an entry. It is never reset: a late get may raise and lower it on a reused entry. */
        _Atomic uint32_t count;
        uint32_t scanned_id; /* in a slot: the id at the last scan; the scan's lock guards it */
    };
};

enum { PD_SLOTS = 32 };

/* A block is never freed, so a reference can outlive the thread that got it. */
struct pd_block {
    /* The extra slot is never free, which spares a hit the test for the end of the block. */
    _Alignas(PD_LINE) struct pd_ref slots[PD_SLOTS + 1];
    struct pd_block *next; /* in its ring, or among the spares; only its thread uses it */
    /* Only scan.c uses the rest. */
    _Atomic uint32_t visit;
    bool occupied;
    struct pd_block *next_visited, *next_occupied;
};

/* The load acquires, paired with a put on another thread, which is then done with the handle. */
static inline bool pd_slot_is_free(const struct pd_ref *slot)
{
    return atomic_load_explicit(&slot->id, memory_order_acquire) == PD_REF_FREE;
}

#endif
