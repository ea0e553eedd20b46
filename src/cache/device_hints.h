/* SPDX-License-Identifier: MIT */
/*
 * Hints for a device's memory. They have a table of their own, since small allocations share a
 * page, and so that they never slow a hit on the host's memory.
 */
#ifndef PD_CACHE_DEVICE_HINTS_H
#define PD_CACHE_DEVICE_HINTS_H

#include "cache/hints.h"

/* A hint serves the gets that start and end in the same two granules: 2 MiB, 32 KiB or 512 B. */
enum { PD_COARSEST_SHIFT = 21, PD_SHIFT_STEP = 6, PD_FINEST_SHIFT = 9 };

static PD_INLINE _Atomic uint32_t *pd_device_hint(const struct pindown_cache *cache,
                                                  struct pd_span bytes, unsigned access,
                                                  unsigned shift)
{
    const uintptr_t first = bytes.start >> shift, more = ((bytes.end - 1) >> shift) - first;
    return pd_hint_in(cache, offsetof(struct pd_layout, device_hints), PD_DEVICE_HINTS,
                      first + more * 0x9e377, access);
}

/*
 * Sets the coarsest hint that the entry's own bytes are large enough for, and that no other entry
 * there has. It reads only nodes, so the entry need not be held.
 */
static inline void pd_device_hints_set(const struct pindown_cache *cache,
                                       const struct pd_query *query, const struct pd_entry *entry)
{
    const size_t of_entry = pd_span_len(pd_node_span(&entry->node));
    const size_t of_piece = pd_span_len(query->bytes) + query->answer->memory.len;
    const size_t len = of_entry < of_piece ? of_entry : of_piece;
    for (unsigned shift = PD_COARSEST_SHIFT;; shift -= PD_SHIFT_STEP) {
        _Atomic uint32_t *const hint = pd_device_hint(cache, query->bytes, query->access, shift);
        const struct pd_entry *const other = pd_entry_named(pd_hint_load(hint));
        const struct pd_span granules = pd_round_out(query->bytes.start, pd_span_len(query->bytes),
                                                     ((uintptr_t)1 << shift) - 1);
        const bool taken = other != entry && pd_entry_is_live(other) &&
                           pd_span_overlaps(pd_node_span(&other->node), granules);
        if (shift == PD_FINEST_SHIFT || (len >> (shift - 2) && !taken)) {
            pd_hint_store(hint, pd_entry_name(entry));
            return;
        }
    }
}

#endif
