/* SPDX-License-Identifier: MIT */
/* Questions about a cache or a reference. None of them unpins. */
#include <errno.h>

#include "cache/cache.h"
#include "cache/warn.h"
#include "monitor/mappings.h"
#include "os/error.h"

/* NULL for a reference that a fork has wiped. */
static const struct pd_entry *entry_of(const struct pindown_ref *ref)
{
    const struct pd_ref *const own = (const struct pd_ref *)ref;
    const uint32_t id = own ? atomic_load_explicit(&own->id, memory_order_relaxed) : 0;
    return id > PD_REF_FREE ? pd_ref_entry(own, id) : NULL;
}

void pindown_ref_range(const struct pindown_ref *ref, void **addr, size_t *len)
{
    const struct pd_entry *const entry = entry_of(ref);
    const struct pd_span span = entry ? pd_node_span(&entry->node) : (struct pd_span){0, 0};
    if (addr)
        *addr = (void *)span.start;
    if (len)
        *len = pd_span_len(span);
}

static int staleness(const struct pindown_cache *cache, const struct pd_entry *entry)
{
    const enum pd_sync sync = pd_client_sync(&pd_live(cache)->client, 0, PD_SYNC_PATIENTLY);
    const uint64_t state = atomic_load(&entry->node.state);
    const struct pd_span span = pd_node_span(&entry->node);
    if (state & PD_NODE_LOST)
        return 1;
    if (!(state & PD_NODE_COVERED))
        return pindown_fail(-ENODATA, "nothing watches the memory at %p", (void *)span.start);
    if (state & PD_NODE_DEVICE)
        return !pd_same_allocation(cache, span.start, pd_annex(entry)->identity);
    return sync != PD_SYNCED ||
           (state & PD_NODE_VERIFY &&
            !pd_same_identity(pd_pages(span.start, pd_span_len(span)), pd_annex(entry)->identity));
}

int pindown_ref_stale(const struct pindown_ref *ref)
{
    const struct pd_entry *const entry = entry_of(ref);
    if (!entry)
        return 1;
    const uint32_t owner = pd_state_owner(atomic_load(&entry->node.state));
    const struct pindown_cache *const cache = pd_caches_enter(owner);
    if (!cache)
        return 1;
    const int result = staleness(cache, entry);
    pd_caches_leave(owner);
    return result;
}

static struct pindown_stats read_stats(struct pd_live *live)
{
    pd_client_sync(&live->client, 0, PD_SYNC_BRIEFLY);
    pd_lock(&live->lock);
    struct pindown_stats stats = live->stats;
    uint64_t endings[PD_ENDINGS] = {live->endings[0], live->endings[1], live->endings[2]};
    for (uint32_t id = atomic_load(&live->client.owner.dead); id; id = pd_node_at(id)->link)
        endings[pd_entry_at(id)->ending] += !pd_entry_at(id)->awaited;
    pd_unlock(&live->lock);
    stats.invalidations = endings[PD_INVALIDATED];
    stats.evictions = endings[PD_EVICTED];
    stats.merges = endings[PD_MERGED];
    stats.fast_hits = pd_threads_hits(live->client.owner.id) - live->hits_before;
    for (size_t i = 0; i < PD_STRIPES; i++)
        stats.slow_hits += atomic_load_explicit(&live->slow_hits[i].count, memory_order_relaxed);
    stats.hits = stats.fast_hits + stats.slow_hits;
    return stats;
}

int pindown_stats(struct pindown_cache *cache, struct pindown_stats *stats)
{
    if (!cache)
        return pindown_fail(-EINVAL, "the cache is NULL");
    struct pindown_stats now = {0};
    if (atomic_load(&pd_live(cache)->client.attached))
        now = read_stats(pd_live(cache));
    now.max_bytes = cache->options.max_bytes;
    now.max_regions = cache->options.max_regions;
    return pd_write_struct("struct pindown_stats", &now, sizeof now, stats);
}

struct snapshot {
    const struct pd_live *live;
    struct pindown_entry *entries;
    size_t count, room;
};

static bool add_entry(void *ctx, struct pd_node *node, uint64_t state, struct pd_span span)
{
    struct snapshot *const snapshot = ctx;
    const struct pd_entry *const entry = (const struct pd_entry *)node;
    if (!pd_owns(snapshot->live, state) || entry->place == PD_PINNING)
        return true;
    const uint32_t flags = (state & PD_NODE_LIVE ? PINDOWN_ENTRY_CACHED : 0) |
                           (pd_looks_held(entry) ? PINDOWN_ENTRY_HELD : 0) |
                           (state & PD_NODE_LOST ? PINDOWN_ENTRY_STALE : 0);
    if (snapshot->count < snapshot->room)
        snapshot->entries[snapshot->count] =
            (struct pindown_entry){(void *)span.start, pd_span_len(span), entry->ref.visible.handle,
                                   state & PD_NODE_ACCESS, flags};
    snapshot->count++;
    return true;
}

/* Allocates with the lock dropped: the host's allocator may call pindown_invalidate(). */
static int take_snapshot(struct pd_live *live, struct snapshot *snapshot)
{
    pd_client_sync(&live->client, 0, PD_SYNC_BRIEFLY);
    for (;;) {
        snapshot->count = 0;
        pd_lock(&live->lock);
        pd_scan_gets();
        pd_scan_puts();
        pd_index_all(add_entry, snapshot);
        pd_unlock(&live->lock);
        if (snapshot->count <= snapshot->room)
            return 0;
        free(snapshot->entries);
        snapshot->room = snapshot->count + snapshot->count / 8 + 8;
        snapshot->entries = pd_alloc(snapshot->room, sizeof *snapshot->entries);
        if (!snapshot->entries)
            return pindown_fail(-ENOMEM, "no memory to list %zu entries", snapshot->count);
    }
}

static int by_address(const void *left, const void *right)
{
    const struct pindown_entry *const a = left, *const b = right;
    if (a->addr != b->addr)
        return (uintptr_t)a->addr < (uintptr_t)b->addr ? -1 : 1;
    return (a->len > b->len) - (a->len < b->len);
}

int pindown_list(struct pindown_cache *cache,
                 int (*visit)(void *ctx, const struct pindown_entry *entry), void *ctx)
{
    if (!cache || !visit)
        return pindown_fail(-EINVAL, "the cache, or the function to call, is NULL");
    struct pd_live *const live = pd_live(cache);
    struct snapshot snapshot = {.live = live};
    int result = atomic_load(&live->client.attached) ? take_snapshot(live, &snapshot) : 0;
    if (!snapshot.entries)
        return result;
    qsort(snapshot.entries, snapshot.count, sizeof *snapshot.entries, by_address);
    for (size_t i = 0; i < snapshot.count && !result; i++)
        result = visit(ctx, &snapshot.entries[i]);
    free(snapshot.entries);
    return result;
}

int pindown_describe(struct pindown_cache *cache, struct pindown_monitor_info *info)
{
    if (!cache)
        return pindown_fail(-EINVAL, "the cache is NULL");
    const struct pd_client *const client = &pd_live(cache)->client;
    const int error = atomic_load(&client->attached) ? 0 : pd_revive(cache);
    if (error)
        return error;
    struct pindown_monitor_info now = pd_client_describe(client);
    pd_explain_warnings(cache, now.why, sizeof now.why);
    return pd_write_struct("struct pindown_monitor_info", &now, sizeof now, info);
}
