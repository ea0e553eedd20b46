/* SPDX-License-Identifier: MIT */
/*
 * An entry on a device's memory keeps the ids that each piece under it had when it was pinned. The
 * record is the identity in its extension, and is freed after the unpin. So read it only while you
 * hold the entry, or under the cache's lock if the entry is cached or leads.
 */
#ifndef PD_CACHE_PIECES_H
#define PD_CACHE_PIECES_H

#include "cache/adapters.h"
#include "cache/extension.h"

struct pd_piece {
    struct pd_span span;
    uint64_t ids[3];
};

struct pd_pieces {
    /*
     * It serves a get that lies within "hull" and covers "core". With PINDOWN_MEMORY_REVOCABLE the
     * core reaches from the first piece into the last. Otherwise its end is before its start.
     */
    struct pd_span hull, core;
    const struct pd_adapter *adapter;
    uint32_t account, count;
    struct pindown_memory first; /* with the flags of all */
    struct pd_piece each[];      /* in order of address, with no gap */
};

/* What a backend's pin is given, so that it can come back to ask about the memory. */
struct pd_request {
    struct pindown_request visible;
    const struct pd_pieces *pieces; /* NULL for the host's memory */
};

static inline struct pd_pieces *pd_pieces_of(const struct pd_entry *entry)
{
    return (struct pd_pieces *)(uintptr_t)pd_extension(entry)->identity;
}

static inline bool pd_pieces_serve(const struct pd_pieces *pieces, struct pd_span bytes)
{
    return pd_span_covers(pieces->hull, bytes) && pd_span_covers(bytes, pieces->core);
}

/* The address must lie in the hull. Pieces mostly have one size, which makes the guess right. */
static inline const struct pd_piece *pd_piece_under(const struct pd_pieces *pieces, uintptr_t addr)
{
    const struct pd_piece *const each = pieces->each;
    if (addr < each->span.end)
        return each;
    size_t low = 1, high = pieces->count - 1;
    size_t guess = 1 + (addr - each->span.end) / pd_span_len(each[1].span);
    for (guess = guess < high ? guess : high;; guess = (low + high) / 2) {
        if (addr < each[guess].span.start)
            high = guess - 1;
        else if (addr >= each[guess].span.end)
            low = guess + 1;
        else
            return &each[guess];
    }
}

/* Whether an entry that has the range and the rights for these bytes is meant for them. */
static inline bool pd_is_meant_for(const struct pd_entry *entry, struct pd_span bytes)
{
    return !pd_is_on_device(entry) || pd_pieces_serve(pd_pieces_of(entry), bytes);
}

/* The bytes that an entry can serve. The device's page around them may have other allocations. */
static inline struct pd_span pd_own_span(const struct pd_entry *entry)
{
    const struct pd_span span = pd_node_span(&entry->node);
    return pd_is_on_device(entry) ? pd_span_common(span, pd_pieces_of(entry)->hull) : span;
}

static inline bool pd_has_ids(const struct pd_piece *piece, const uint64_t ids[3])
{
    return !((piece->ids[0] ^ ids[0]) | (piece->ids[1] ^ ids[1]) | (piece->ids[2] ^ ids[2]));
}

/* Whether the driver still has the piece at this address, by what it has just said. */
static inline bool pd_is_same_piece(const struct pd_piece *piece, uint32_t account, uintptr_t addr,
                                    const struct pindown_memory *now)
{
    return pd_has_ids(piece, now->ids) && pd_account_of(now) == account &&
           addr - (uintptr_t)now->base < now->len;
}

/* These two ask the adapter, so hold no lock. */

/* Lists and prepares the pieces under a query. The caller frees *pieces, or gives it an entry. */
int pd_pieces_collect(const struct pindown_cache *cache, const struct pd_query *query,
                      struct pd_pieces **pieces);
/* Whether those under the bytes are unchanged. If there is an answer, it is for the first byte. */
bool pd_pieces_unchanged(const struct pindown_cache *cache, const struct pd_pieces *pieces,
                         struct pd_span bytes, const struct pd_answer *answer);

/* Whether two records have other ids for one of these bytes. */
bool pd_pieces_disagree(const struct pd_pieces *a, const struct pd_pieces *b, struct pd_span bytes);

#endif
