/* SPDX-License-Identifier: MIT */
#include "cache/hints.h"

enum { LEVEL_BITS = 4, COPIED = 16 };

static unsigned shift_of(unsigned level)
{
    return PD_COARSE_SHIFT + level * LEVEL_BITS;
}

/* Hints above level 0 are few, so they live among the fine ones. */
static _Atomic uint32_t *hint_at(const struct pindown_cache *cache, unsigned level,
                                 uintptr_t granule, unsigned access)
{
    return level ? pd_hint_in(cache, offsetof(struct pd_layout, fine_hints), PD_FINE_HINTS, granule,
                              access)
                 : pd_coarse_hint(cache, granule, access);
}

/* The granules whose first byte is in the span: from "start" up to, but without, "end". */
static struct pd_span granules_in(struct pd_span span, unsigned level)
{
    const unsigned shift = shift_of(level);
    return (struct pd_span){((span.start - 1) >> shift) + 1, ((span.end - 1) >> shift) + 1};
}

static void fill(const struct pindown_cache *cache, unsigned level, struct pd_span granules,
                 unsigned access, uint32_t name)
{
    for (uintptr_t granule = granules.start; granule < granules.end; granule++)
        pd_hint_store(hint_at(cache, level, granule, access), name);
}

/* Writes hints of level 0 around the address, so that the next hits near it need no other level. */
static void copy_down(const struct pindown_cache *cache, uintptr_t addr, unsigned access,
                      const struct pd_found *found)
{
    const struct pd_span own = granules_in(pd_node_span(&found->entry->node), 0);
    const uintptr_t below = addr >> PD_COARSE_SHIFT;
    const struct pd_span near = pd_round_out(below < own.start ? own.start : below, 1, COPIED - 1);
    fill(cache, 0, pd_span_common(own, near), access, found->name);
}

bool pd_coarse_hints_find(const struct pindown_cache *cache, struct pd_span bytes, unsigned access,
                          const struct pd_wanted *wanted, struct pd_found *found)
{
    const uintptr_t last = bytes.end - 1;
    for (uint32_t levels = pd_hint_levels(pd_contents(cache)); levels; levels &= levels - 1) {
        const unsigned level = (unsigned)__builtin_ctz(levels);
        const uintptr_t below = last >> shift_of(level);
        for (uintptr_t granule = below; granule <= below + 1; granule++) {
            if (!pd_serves(pd_hint_load(hint_at(cache, level, granule, access)), bytes.start,
                           pd_span_len(bytes), wanted, found))
                continue;
            if (level)
                copy_down(cache, last, access, found);
            return true;
        }
    }
    return false;
}

static bool serves_access(const struct pindown_cache *cache, union pd_state state, unsigned access)
{
    const unsigned granted = cache->granted[access];
    return !(granted & ~state.rights) &&
           (state.kind == PD_KIND_ARENA || (granted & PD_REMOTE) == (state.rights & PD_REMOTE));
}

/* Sets hints for each access value that the entry serves, so that every first hit is fast. */
static void set_coarse(const struct pindown_cache *cache, const struct pd_entry *entry,
                       struct pd_span span)
{
    struct pd_contents *const contents = pd_contents(cache);
    const unsigned bits = 63 - (unsigned)__builtin_clzll(pd_span_len(span));
    const unsigned level = (bits - PD_COARSE_SHIFT) / LEVEL_BITS;
    if (!(pd_hint_levels(contents) >> level & 1))
        atomic_fetch_or_explicit(&contents->hint_levels, 1U << level | 1, memory_order_relaxed);

    const struct pd_span granules = granules_in(span, level);
    const uint32_t name = pd_entry_name(entry);
    const union pd_state state = pd_node_state(&entry->node);
    const unsigned has = state.rights;
    /* Goes down through the subsets of its rights. */
    for (unsigned access = has;; access = (access - 1) & has) {
        if (serves_access(cache, state, access))
            fill(cache, level, granules, access, name);
        if (!access)
            break;
    }
}

/* A coarse hint is read first, so one whose entry has gone would slow every hit near it. */
static void drop_if_outdated(const struct pindown_cache *cache, uintptr_t addr, unsigned access)
{
    _Atomic uint32_t *const hint = pd_coarse_hint(cache, addr >> PD_COARSE_SHIFT, access);
    const uint32_t name = pd_hint_load(hint);
    const struct pd_node *const node = &pd_entry_named(name)->node;
    if (name && (!pd_is_live(pd_node_state(node)) || !pd_is_large(pd_node_span(node))))
        pd_hint_store(hint, 0);
}

void pd_coarse_hints_update(const struct pindown_cache *cache, const struct pd_query *query,
                            const struct pd_entry *entry)
{
    const struct pd_span span = pd_node_span(&entry->node);
    if (pd_is_large(span))
        set_coarse(cache, entry, span);
    else
        drop_if_outdated(cache, query->bytes.end - 1, query->access);
}

/*
 * If a small entry had to be searched for, the program is using slices of it, so its other pages
 * get hints too. A hint that names a live entry there stays, or two entries that overlap would keep
 * taking each other's hints.
 */
void pd_fine_hints_spread(const struct pindown_cache *cache, const struct pd_query *query,
                          const struct pd_entry *entry)
{
    const size_t len = pd_span_len(query->bytes), granule = pd_fine_granule(len);
    const struct pd_span span = pd_node_span(&entry->node);
    /* The entry is not held, so its node may have been reused for a large one meanwhile. */
    for (uintptr_t at = span.start & -granule; !pd_is_large(span) && at < span.end; at += granule) {
        _Atomic uint32_t *const hint = pd_fine_hint(cache, at, len, query->access);
        const struct pd_node *const other = &pd_entry_named(pd_hint_load(hint))->node;
        if (!pd_is_live(pd_node_state(other)) ||
            !pd_span_overlaps(pd_node_span(other), (struct pd_span){at, at + granule}))
            pd_hint_store(hint, pd_entry_name(entry));
    }
}

void pd_fine_hints_cover(const struct pindown_cache *cache, const struct pd_entry *entry)
{
    const struct pd_span span = pd_node_span(&entry->node);
    const size_t step = pd_fine_granule(1);
    for (unsigned access = 0; access < PD_ACCESSES && !pd_is_large(span); access++) {
        if (!serves_access(cache, pd_node_state(&entry->node), access))
            continue;
        for (uintptr_t at = span.start & -step; at < span.end; at += step) {
            pd_hint_store(pd_fine_hint(cache, at, 1, access), pd_entry_name(entry));
            pd_hint_store(pd_fine_hint(cache, at, SIZE_MAX, access), pd_entry_name(entry));
        }
    }
}
