/* SPDX-License-Identifier: MIT */
/* Answers questions about a cache or a reference. Nothing here unpins. */
#include <errno.h>

#include "cache/budget.h"
#include "cache/caches.h"
#include "cache/open.h"
#include "cache/pieces.h"
#include "cache/scan.h"
#include "cache/show.h"
#include "cache/threads.h"
#include "cache/warn.h"
#include "os/callbacks.h"
#include "os/error.h"

void pindown_ref_range(const struct pindown_ref *ref, void **addr, size_t *len)
{
    const struct pd_entry *const entry = pd_entry_of(ref);
    const struct pd_span span = entry ? pd_node_span(&entry->node) : (struct pd_span){0, 0};
    if (addr)
        *addr = (void *)span.start;
    if (len)
        *len = pd_span_len(span);
}

static int staleness(const struct pindown_cache *cache, const struct pd_entry *entry)
{
    const struct pd_client *const client = &pd_contents(cache)->client;
    const enum pd_sync sync = pd_monitor_sync(client, PD_SYNC_PATIENTLY);
    const union pd_state state = pd_node_state(&entry->node);
    const struct pd_span span = pd_node_span(&entry->node);
    if (state.life == PD_LOST)
        return 1;
    if (state.validation == PD_UNMONITORED)
        return pindown_fail(-ENODATA, "nothing monitors the memory at %p", (void *)span.start);
    if (state.device)
        return !pd_pieces_unchanged(cache, pd_pieces_of(entry), pd_own_span(entry), NULL);
    if (sync != PD_SYNCED)
        return 1;
    if (!pd_needs_validator(state))
        return 0;
    const struct pd_use use = {state, span, pd_extension(entry)->identity,
                               .pages = pd_pages(span.start, pd_span_len(span))};
    return !pd_monitor_validate(client, &use) || pd_node_life(&entry->node) == PD_LOST;
}

int pindown_ref_stale(const struct pindown_ref *ref)
{
    const struct pd_entry *const entry = pd_entry_of(ref);
    if (!entry)
        return 1;
    const uint32_t owner = pd_node_state(&entry->node).owner;
    const struct pindown_cache *const cache = pd_caches_enter(owner);
    if (!cache)
        return 1;
    const int result = staleness(cache, entry);
    pd_caches_leave(owner);
    return result;
}

static struct pindown_stats read_stats(const struct pindown_cache *cache)
{
    struct pd_contents *const contents = pd_contents(cache);
    pd_monitor_sync(&contents->client, PD_SYNC_BRIEFLY);
    pd_lock(&contents->lock);
    struct pindown_stats stats = pd_counts(contents);
    pd_unlock(&contents->lock);
    stats.fast_hits = pd_threads_hits(contents->client.owner.id) - contents->hits_before;
    for (size_t i = 0; i < PD_BOARD_STRIPES; i++)
        stats.slow_hits +=
            atomic_load_explicit(&cache->record->slow_hits[i].count, memory_order_relaxed);
    stats.hits = stats.fast_hits + stats.slow_hits;
    return stats;
}

int pindown_stats(struct pindown_cache *cache, struct pindown_stats *stats)
{
    if (!cache)
        return pindown_fail(-EINVAL, "the cache is NULL");
    struct pindown_stats now = {0};
    if (pd_monitor_is_attached(&pd_contents(cache)->client))
        now = read_stats(cache);
    if (cache->domain_count > 1) {
        now.unpins = atomic_load(&pd_contents(cache)->domain_unpins);
        now.pins = atomic_load(&pd_contents(cache)->domain_pins);
        now.bytes_registered = atomic_load(&pd_contents(cache)->domain_bytes);
    }
    pd_budget_review(false);
    now.max_bytes = cache->budgeted ? pd_budget_for(cache) : cache->options.max_bytes;
    now.max_regions = cache->options.max_regions;
    return pd_write_struct("struct pindown_stats", &now, sizeof now, stats);
}

struct snapshot {
    struct pindown_entry *entries;
    size_t count, room;
};

static bool add_entry(void *ctx, struct pd_node *node, union pd_state state, struct pd_span span)
{
    struct snapshot *const snapshot = ctx;
    const struct pd_entry *const entry = (const struct pd_entry *)node;
    if (entry->stage == PD_PINNING || atomic_load(&entry->unpinned))
        return true;
    const uint32_t flags = (pd_is_live(state) ? PINDOWN_ENTRY_CACHED : 0) |
                           (pd_looks_held(entry) ? PINDOWN_ENTRY_HELD : 0) |
                           (state.life == PD_LOST ? PINDOWN_ENTRY_STALE : 0) |
                           (state.kind == PD_KIND_ARENA ? PINDOWN_ENTRY_ARENA : 0);
    if (snapshot->count < snapshot->room)
        snapshot->entries[snapshot->count] = (struct pindown_entry){
            (void *)span.start, pd_span_len(span), entry->ref.visible.handle, state.rights, flags};
    snapshot->count++;
    return true;
}

/* Allocates with the lock dropped: the program's allocator may call pindown_invalidate(). */
static int take_snapshot(struct pd_contents *contents, struct snapshot *snapshot)
{
    pd_monitor_sync(&contents->client, PD_SYNC_BRIEFLY);
    for (;;) {
        snapshot->count = 0;
        pd_lock(&contents->lock);
        pd_scan_gets();
        pd_scan_puts();
        pd_index_all(pd_owned_by(contents), add_entry, snapshot);
        pd_unlock(&contents->lock);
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
    struct pd_contents *const contents = pd_contents(cache);
    struct snapshot snapshot = {0};
    int result = pd_monitor_is_attached(&contents->client) ? take_snapshot(contents, &snapshot) : 0;
    if (!snapshot.entries)
        return result;
    qsort(snapshot.entries, snapshot.count, sizeof *snapshot.entries, by_address);
    pd_callback_begin();
    for (size_t i = 0; i < snapshot.count && !result; i++) {
        if (cache->domain_count > 1)
            snapshot.entries[i].handle = NULL;
        result = visit(ctx, &snapshot.entries[i]);
    }
    pd_callback_end();
    free(snapshot.entries);
    return result;
}

int pindown_describe(struct pindown_cache *cache, struct pindown_monitor_info *info)
{
    if (!cache)
        return pindown_fail(-EINVAL, "the cache is NULL");
    const struct pd_client *const client = &pd_contents(cache)->client;
    const int error = pd_monitor_is_attached(client) ? 0 : pd_reattach(cache);
    if (error)
        return error;
    struct pindown_monitor_info now = pd_monitor_describe(client);
    if (pd_monitor_has_changed(cache))
        pd_show_changed_monitors();
    pd_describe_adapters(cache, now.why, sizeof now.why);
    pd_explain_warnings(cache, now.why, sizeof now.why);
    return pd_write_struct("struct pindown_monitor_info", &now, sizeof now, info);
}
