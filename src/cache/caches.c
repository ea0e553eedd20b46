/* SPDX-License-Identifier: MIT */
/* The open caches of the process, and what they share. */
#include "cache/cache.h"

enum { SPARES_AT_ONCE = 64 };

struct registry {
    _Atomic size_t budget_used;
    _Atomic uint32_t end;
    struct pd_lock spares_lock; /* innermost */
    struct pd_node_list spare_entries, spare_notes;
    struct {
        struct pindown_cache *_Atomic cache;
        _Atomic uint32_t visitors;
    } caches[PD_MAX_OWNERS];
};

static void *_Atomic the_registry;

static struct registry *registry(void)
{
    return atomic_load_explicit(&the_registry, memory_order_relaxed);
}

int pd_caches_add(struct pindown_cache *cache)
{
    const int error = pd_wiped_once(&the_registry, sizeof(struct registry));
    if (error)
        return error;
    const uint32_t id = pd_live(cache)->client.owner.id;
    atomic_store(&registry()->caches[id].cache, cache);
    if (id >= atomic_load(&registry()->end))
        atomic_store(&registry()->end, id + 1);
    return 0;
}

static void move_nodes(struct pd_node_list *from, size_t most, struct pd_node_list *to)
{
    for (; from->first && most; most--)
        pd_node_give(to, pd_node_take(from));
}

void pd_caches_remove(struct pindown_cache *cache)
{
    struct pd_live *const live = pd_live(cache);
    const uint32_t id = live->client.owner.id;
    atomic_store(&registry()->caches[id].cache, NULL);
    for (unsigned round = 0; atomic_load(&registry()->caches[id].visitors); round++)
        pd_back_off(round);
    pd_lock(&registry()->spares_lock);
    move_nodes(&live->free_entries, SIZE_MAX, &registry()->spare_entries);
    move_nodes(&live->free_notes, SIZE_MAX, &registry()->spare_notes);
    pd_unlock(&registry()->spares_lock);
}

void pd_caches_take_spares(struct pd_live *live)
{
    pd_lock(&registry()->spares_lock);
    if (!live->free_entries.first)
        move_nodes(&registry()->spare_entries, SPARES_AT_ONCE, &live->free_entries);
    if (!live->free_notes.first)
        move_nodes(&registry()->spare_notes, SPARES_AT_ONCE, &live->free_notes);
    pd_unlock(&registry()->spares_lock);
}

struct pindown_cache *pd_caches_enter(uint32_t owner)
{
    atomic_fetch_add(&registry()->caches[owner].visitors, 1);
    struct pindown_cache *const cache = atomic_load(&registry()->caches[owner].cache);
    if (!cache)
        pd_caches_leave(owner);
    return cache;
}

void pd_caches_leave(uint32_t owner)
{
    atomic_fetch_sub(&registry()->caches[owner].visitors, 1);
}

uint32_t pd_caches_end(void)
{
    return atomic_load(&registry()->end);
}

_Atomic size_t *pd_budget_used(void)
{
    return &registry()->budget_used;
}
