/* SPDX-License-Identifier: MIT */
/*
 * Hints for a device's memory. They go by the ids of a get's first piece, so that one hint serves
 * all slices of a pool, and small allocations in one page do not take turns in a hint.
 */
#ifndef PD_CACHE_DEVICE_HINTS_H
#define PD_CACHE_DEVICE_HINTS_H

#include "cache/hints.h"
#include "cache/pieces.h"

/* A get reads them in this order. One hint serves all of a piece, a MiB of it, or 512 bytes. */
enum pd_reach { PD_ALL_OF_PIECE, PD_LARGE_PART, PD_SMALL_PART, PD_REACHES };

static PD_INLINE _Atomic uint32_t *pd_device_hint(const struct pindown_cache *cache,
                                                  const struct pindown_memory *first,
                                                  struct pd_span bytes, unsigned access,
                                                  enum pd_reach reach)
{
    /* Ids mostly come from counters, so the first try does without the time of a multiplication. */
    uint64_t cell = first->ids[0] + 8 * first->ids[1];
    /* Gets that start in one piece may need other entries if they end in others. */
    if (PD_UNLIKELY(bytes.end > pd_span_of(first).end))
        cell = pd_opaque(cell + (bytes.end >> 16) * 0x9e37);
    if (reach != PD_ALL_OF_PIECE)
        cell = ((cell + first->ids[2]) * 0x9e3779b97f4a7c15U >> 32) +
               (bytes.start >> (reach == PD_LARGE_PART ? PD_COARSE_SHIFT : 9));
    return pd_hint_in(cache, offsetof(struct pd_layout, device_hints), PD_DEVICE_HINTS, cell,
                      access);
}

/* As pd_hints_set(). It reads nothing but the entry's range, so that need not be held. */
static inline void pd_device_hints_set(const struct pindown_cache *cache,
                                       const struct pd_query *query, const struct pd_entry *entry,
                                       bool searched)
{
    const struct pindown_memory *const first = &query->answer->memory;
    const struct pd_span span = pd_node_span(&entry->node);
    const enum pd_reach reach = pd_span_covers(span, pd_span_of(first)) || pd_is_arena(entry)
                                    ? PD_ALL_OF_PIECE
                                : pd_is_large(span) ? PD_LARGE_PART
                                                    : PD_SMALL_PART;
    _Atomic uint32_t *const hint = pd_device_hint(cache, first, query->bytes, query->access, reach);
    /* Where two live entries want one hint, each gets a finer one too. */
    if (searched && pd_entry_is_live(pd_entry_named(pd_hint_load(hint))))
        pd_hint_store(pd_device_hint(cache, first, query->bytes, query->access, PD_SMALL_PART),
                      pd_entry_name(entry));
    pd_hint_store(hint, pd_entry_name(entry));
}

#endif
