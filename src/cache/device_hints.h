/* SPDX-License-Identifier: MIT */
/*
 * Hints for a device's memory. They have a table of their own, since small allocations share a
 * page, and so that they never slow a hit on the host's memory.
 */
#ifndef PD_CACHE_DEVICE_HINTS_H
#define PD_CACHE_DEVICE_HINTS_H

#include "cache/hints.h"

/*
 * A hint serves the gets that start and end in the same two granules, of 128 MiB, 2 MiB, 32 KiB,
 * 512 or 8 bytes.
 */
enum { PD_COARSEST_SHIFT = 27, PD_SHIFT_STEP = 6, PD_FINEST_SHIFT = 3 };

/* The load is relaxed: if it misses the first of the coarsest hints, a hit is only slow. */
static PD_INLINE int pd_first_device_shift(const struct pd_contents *contents)
{
    return atomic_load_explicit(&contents->has_coarsest_hints, memory_order_relaxed)
               ? PD_COARSEST_SHIFT
               : PD_COARSEST_SHIFT - PD_SHIFT_STEP;
}

static PD_INLINE _Atomic uint32_t *pd_device_hint(const struct pindown_cache *cache,
                                                  struct pd_span bytes, unsigned access, int shift)
{
    const uintptr_t first = bytes.start >> shift, more = ((bytes.end - 1) >> shift) - first;
    /* Pools lie a power of two apart, and must not share hints for the same offsets. */
    const uintptr_t lap = first / PD_DEVICE_HINTS;
    return pd_hint_in(cache, offsetof(struct pd_layout, device_hints), PD_DEVICE_HINTS,
                      first + lap * 0x6a09f + more * 0x9e377, access);
}

/*
 * Sets the coarsest hint that the entry's own bytes are large enough for, and that no other entry
 * there has. It reads only nodes, so the entry need not be held.
 */
static inline void pd_device_hints_set(const struct pindown_cache *cache,
                                       const struct pd_query *query, const struct pd_entry *entry)
{
    struct pd_contents *const contents = pd_contents(cache);
    const size_t of_entry = pd_span_len(pd_node_span(&entry->node));
    const size_t of_piece = pd_span_len(query->bytes) + query->answer->memory.len;
    const size_t len = of_entry < of_piece || pd_is_arena(entry) ? of_entry : of_piece;
    for (int shift = PD_COARSEST_SHIFT;; shift -= PD_SHIFT_STEP) {
        _Atomic uint32_t *const hint = pd_device_hint(cache, query->bytes, query->access, shift);
        const struct pd_entry *const other = pd_entry_named(pd_hint_load(hint));
        const struct pd_span granules = pd_round_out(query->bytes.start, pd_span_len(query->bytes),
                                                     ((uintptr_t)1 << shift) - 1);
        const bool taken = other != entry && pd_entry_is_live(other) &&
                           pd_span_overlaps(pd_node_span(&other->node), granules);
        if (shift == PD_FINEST_SHIFT || (len >> (shift - 2) && !taken)) {
            if (shift > pd_first_device_shift(contents))
                atomic_store_explicit(&contents->has_coarsest_hints, true, memory_order_relaxed);
            pd_hint_store(hint, pd_entry_name(entry));
            return;
        }
    }
}

#endif
