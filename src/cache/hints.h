/* SPDX-License-Identifier: MIT */
/*
 * Hints: flat tables from an address and an access value to the entry that may serve them. A wrong
 * hint is only slow. Stores release and loads acquire, so whoever reads one sees that entry.
 *
 * A fine hint names the entry that served the last request in its page. Slices of a pool seldom
 * repeat, so an entry of 1 MiB or more also has coarse hints: one at each multiple of a granule
 * that lies in the entry. A get tries the multiples just below and just above its address. The
 * granule is 1 MiB at level 0, and 16 times as large at each further level. A miss writes only the
 * highest level that fits its entry, so it never writes many hints. Hits copy them down to level 0.
 */
#ifndef PD_CACHE_HINTS_H
#define PD_CACHE_HINTS_H

#include "cache/query.h"

#define PD_INLINE inline __attribute__((always_inline))

enum { PD_COARSE_SHIFT = 20 };

/*
 * Hides from the compiler where a value came from. It then recomputes what depends on the value,
 * instead of keeping that in a register which every hit would have to save and restore.
 */
static PD_INLINE uintptr_t pd_opaque(uintptr_t value)
{
    __asm__("" : "+r"(value));
    return value;
}

/* The load is relaxed: if it misses a new level, a hit is only slow. */
static inline uint32_t pd_hint_levels(const struct pd_contents *contents)
{
    return atomic_load_explicit(&contents->hint_levels, memory_order_relaxed);
}

/* The table is named by its offset, which then becomes part of the instruction that loads. */
static PD_INLINE _Atomic uint32_t *pd_hint_in(const struct pindown_cache *cache, size_t table,
                                              uint32_t size, uintptr_t granule, unsigned access)
{
    /* One buffer often has a local and a remote entry, which must not take turns in one hint. */
    const uint32_t apart = 0x3c0c0; /* about a sixteenth of either table, modulo its size */
    const size_t index = ((uint32_t)granule + access * apart) % size;
    return (_Atomic uint32_t *)((char *)cache + index * sizeof(uint32_t) + table);
}

/* Buffers of 64 KiB or more start at least that far apart, so they need fewer hints. */
static inline _Atomic uint32_t *pd_fine_hint(const struct pindown_cache *cache, uintptr_t addr,
                                             size_t len, unsigned access)
{
    const uintptr_t granule = pd_opaque(len < 1 << 16 ? addr : addr >> 4) >> 12;
    return pd_hint_in(cache, offsetof(struct pd_layout, fine_hints), PD_FINE_HINTS, granule,
                      access);
}

static inline size_t pd_fine_granule(size_t len)
{
    return len < 1 << 16 ? 1 << 12 : 1 << 16;
}

/* A hint of level 0, which is the only level that the inline part of a hit reads. */
static inline _Atomic uint32_t *pd_coarse_hint(const struct pindown_cache *cache, uintptr_t granule,
                                               unsigned access)
{
    return pd_hint_in(cache, offsetof(struct pd_layout, coarse_hints), PD_COARSE_HINTS, granule,
                      access);
}

static inline uint32_t pd_hint_load(const _Atomic uint32_t *hint)
{
    return atomic_load_explicit(hint, memory_order_acquire);
}

static inline void pd_hint_store(_Atomic uint32_t *hint, uint32_t name)
{
    atomic_store_explicit(hint, name, memory_order_release);
}

/* An entry, and the state in which it was seen to serve a request. */
struct pd_found {
    uint32_t name;
    struct pd_entry *entry;
    union pd_state state;
};

/* Whether an entry serves a get. It is false for length 0. pd_node_span() explains the acquires. */
static PD_INLINE bool pd_serves(uint32_t name, uintptr_t addr, size_t len,
                                const struct pd_wanted *wanted, struct pd_found *found)
{
    struct pd_entry *const entry = pd_entry_named(name);
    const union pd_state state = pd_node_state_explicit(&entry->node, memory_order_acquire);
    if (PD_UNLIKELY(addr < atomic_load_explicit(&entry->node.start, memory_order_acquire)))
        return false;
    size_t room;
    if (PD_UNLIKELY(__builtin_sub_overflow(
            atomic_load_explicit(&entry->node.end, memory_order_acquire), addr, &room)))
        return false;
    if (PD_UNLIKELY(len - 1 >= room))
        return false;
    if (PD_UNLIKELY(!pd_matches(state, &wanted->entry)) && !pd_matches(state, &wanted->arena))
        return false;
    *found = (struct pd_found){name, entry, state};
    return true;
}

static inline bool pd_is_large(struct pd_span span)
{
    return pd_span_len(span) >> PD_COARSE_SHIFT;
}

/* These are the rare parts of the two functions below, which every miss runs inline. */
bool pd_coarse_hints_find(const struct pindown_cache *cache, struct pd_span bytes, unsigned access,
                          const struct pd_wanted *wanted, struct pd_found *found);
void pd_coarse_hints_update(const struct pindown_cache *cache, const struct pd_query *query,
                            const struct pd_entry *entry);
void pd_fine_hints_spread(const struct pindown_cache *cache, const struct pd_query *query,
                          const struct pd_entry *entry);
/* Gives a small arena all the hints that a get can read, as a large one has from the start. */
void pd_fine_hints_cover(const struct pindown_cache *cache, const struct pd_entry *entry);

/* Tries every hint. Takes no lock. */
static inline bool pd_hints_find(const struct pindown_cache *cache, struct pd_span bytes,
                                 unsigned access, const struct pd_wanted *wanted,
                                 struct pd_found *found)
{
    const size_t len = pd_span_len(bytes);
    if (pd_hint_levels(pd_contents(cache)) &&
        pd_coarse_hints_find(cache, bytes, access, wanted, found))
        return true;
    return pd_serves(pd_hint_load(pd_fine_hint(cache, bytes.start, len, access)), bytes.start, len,
                     wanted, found);
}

/*
 * Points hints at the entry that serves the query. A large entry gets a fine hint only if the index
 * had to be searched for it, as happens when an overlapping entry has taken its coarse hints.
 */
static inline void pd_hints_set(const struct pindown_cache *cache, const struct pd_query *query,
                                const struct pd_entry *entry, bool searched)
{
    const struct pd_span bytes = query->bytes;
    const bool large = pd_is_large(pd_node_span(&entry->node));
    if (!large || searched)
        pd_hint_store(pd_fine_hint(cache, bytes.start, pd_span_len(bytes), query->access),
                      pd_entry_name(entry));
    if (!large && searched)
        pd_fine_hints_spread(cache, query, entry);
    if (large || pd_hint_levels(pd_contents(cache)))
        pd_coarse_hints_update(cache, query, entry);
}

#endif
