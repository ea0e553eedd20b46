/* SPDX-License-Identifier: MIT */
#include "cache/caches.h"

enum { SPARES_AT_ONCE = 64 };

struct registry {
    _Atomic uint64_t unpins;
    _Alignas(PD_LINE) _Atomic uint32_t end;
    _Atomic uint32_t count;
    /*
     * It guards the nodes that closed caches have left, and the count. Nothing is taken under it.
     */
    struct pd_lock lock;
    struct pd_free_nodes spare_entries, spare_records;
    struct {
        struct pindown_cache *_Atomic cache;
        _Atomic uint32_t visitors;
    } caches[PD_MAX_OWNERS];
};
static PD_WIPED(the_registry, struct registry);

static struct registry *registry(void)
{
    return pd_wiped(&the_registry);
}

/* Under the lock. A lone cache needs no help with its dead entries, and its hits no alert. */
static void report_dead_of(uint32_t id)
{
    const struct pindown_cache *const cache = pd_caches_enter(id);
    pd_monitor_report_dead(id, cache &&
                                   cache->backend.flags & (PINDOWN_BACKEND_ANY_THREAD |
                                                           PINDOWN_BACKEND_PINNING_THREAD) &&
                                   atomic_load(&registry()->count) > 1);
    if (cache)
        pd_caches_leave(id);
}

static void count_cache(uint32_t id, uint32_t change)
{
    pd_lock(&registry()->lock);
    const uint32_t count = atomic_fetch_add(&registry()->count, change) + change;
    report_dead_of(id);
    for (uint32_t other = 0; count <= 2 && other < pd_caches_end(); other++)
        report_dead_of(other);
    pd_unlock(&registry()->lock);
}

void pd_caches_add(struct pindown_cache *cache)
{
    const uint32_t id = pd_contents(cache)->client.owner.id;
    atomic_store(&registry()->caches[id].cache, cache);
    if (id >= atomic_load(&registry()->end))
        atomic_store(&registry()->end, id + 1);
    count_cache(id, 1);
}

static void move_nodes(struct pd_free_nodes *from, size_t most, struct pd_free_nodes *to)
{
    for (; from->first && most; most--)
        pd_node_give(to, pd_node_take(from));
}

void pd_caches_remove(struct pindown_cache *cache)
{
    struct pd_contents *const contents = pd_contents(cache);
    const uint32_t id = contents->client.owner.id;
    atomic_store(&registry()->caches[id].cache, NULL);
    count_cache(id, -1U);
    for (unsigned round = 0; atomic_load(&registry()->caches[id].visitors); round++)
        pd_back_off(round);
    pd_lock(&registry()->lock);
    move_nodes(&contents->free_entries, SIZE_MAX, &registry()->spare_entries);
    move_nodes(&contents->free_records, SIZE_MAX, &registry()->spare_records);
    pd_unlock(&registry()->lock);
}

void pd_caches_take_spares(struct pd_contents *contents)
{
    pd_lock(&registry()->lock);
    if (!contents->free_entries.first)
        move_nodes(&registry()->spare_entries, SPARES_AT_ONCE, &contents->free_entries);
    if (!contents->free_records.first)
        move_nodes(&registry()->spare_records, SPARES_AT_ONCE, &contents->free_records);
    pd_unlock(&registry()->lock);
}

struct pindown_cache *pd_caches_enter(uint32_t owner)
{
    if (!atomic_load(&registry()->caches[owner].cache))
        return NULL;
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

struct pindown_cache *pd_cache_of_held(const struct pd_entry *entry)
{
    return atomic_load(&registry()->caches[pd_node_state(&entry->node).owner].cache);
}

uint32_t pd_caches_end(void)
{
    return atomic_load(&registry()->end);
}

uint32_t pd_caches_count(void)
{
    return atomic_load(&registry()->count);
}

_Atomic uint64_t *pd_all_unpins(void)
{
    return &registry()->unpins;
}
