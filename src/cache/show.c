/* SPDX-License-Identifier: MIT */
#include "cache/show.h"

#include <stdio.h>
#include <string.h>

#include "cache/budget.h"
#include "cache/caches.h"

_Static_assert((int)PD_MAX_OWNERS <= (int)PD_BOARD_COLUMNS, "each owner has a column");
_Static_assert((int)PINDOWN_UNCACHED_SLOTS == (int)PD_BOARD_REASONS, "each reason has a count");

enum { MOST_DESCRIPTIONS = 4 };

/* The setup lock guards it. */
struct records {
    uint64_t last_serial;
    struct pd_board_cache *of_owner[PD_MAX_OWNERS];
};
static PD_WIPED(the_records, struct records);

/* Relaxed: a reader takes each number by itself. */
static void set(struct pd_board_cache *record, unsigned number, uint64_t value)
{
    atomic_store_explicit(&record->numbers[number], value, memory_order_relaxed);
}

static enum pd_board_fork at_fork(const struct pindown_cache *cache)
{
    if (cache->options.flags & PINDOWN_OPTION_KEEP_AT_FORK)
        return PD_BOARD_FORK_KEPT_BY_OPTION;
    return cache->backend.flags & PINDOWN_BACKEND_FORK_UNPINS ? PD_BOARD_FORK_UNPINS
                                                              : PD_BOARD_FORK_KEPT_BY_BACKEND;
}

void pd_show_open(struct pindown_cache *cache)
{
    struct records *const records = pd_wiped(&the_records);
    struct pd_contents *const contents = pd_contents(cache);
    struct pd_board_cache **const kept = &records->of_owner[contents->client.owner.id];
    if (!*kept)
        *kept = (struct pd_board_cache *)pd_board_take();
    struct pd_board_cache *const record = cache->record = *kept ? *kept : &contents->unshown;
    contents->serial = ++records->last_serial;
    atomic_store(&record->kind, PD_BOARD_CACHE);
    atomic_store(&record->column, contents->client.owner.id);
    atomic_store(&record->hits_before, contents->hits_before);
    for (size_t i = 0; i < PD_BOARD_STRIPES; i++)
        atomic_store_explicit(&record->slow_hits[i].count, 0, memory_order_relaxed);
    record->text.warnings[0] = '\0';
    set(record, PD_BOARD_MAX_REGIONS, cache->options.max_regions);
    set(record, PD_BOARD_MAX_BYTES, cache->options.max_bytes);
    set(record, PD_BOARD_MAX_HOST_BYTES, cache->options.max_host_bytes);
    set(record, PD_BOARD_MAX_DEVICE_BYTES, cache->options.max_device_bytes);
    set(record, PD_BOARD_FORK, at_fork(cache));
    pd_show_counts(cache);
}

void pd_show_close(const struct pindown_cache *cache)
{
    atomic_store(&cache->record->serial, 0);
}

struct pindown_stats pd_counts(const struct pd_contents *contents)
{
    struct pindown_stats stats = contents->stats;
    uint64_t endings[PD_ENDINGS] = {contents->endings[0], contents->endings[1],
                                    contents->endings[2]};
    for (uint32_t id = atomic_load(&contents->client.owner.dead); id; id = pd_node_at(id)->link) {
        const struct pd_entry *const entry = pd_entry_at(id);
        endings[entry->ending] += entry->stage == PD_CACHED;
        if (atomic_load(&entry->unpinned)) {
            stats.unpins++;
            stats.regions--;
            const size_t charge = pd_charge(pd_node_span(&entry->node));
            stats.bytes_pinned -= charge;
            stats.device_bytes_pinned -= pd_is_on_device(entry) ? charge : 0;
        }
    }
    stats.invalidations = endings[PD_INVALIDATED];
    stats.evictions = endings[PD_EVICTED];
    stats.merges = endings[PD_MERGED];
    return stats;
}

__attribute__((flatten)) void pd_show_counts(const struct pindown_cache *cache)
{
    const struct pd_contents *const contents = pd_contents(cache);
    const struct pindown_stats stats = pd_counts(contents);
    struct pd_board_cache *const record = cache->record;
    set(record, PD_BOARD_MISSES, stats.misses);
    set(record, PD_BOARD_EVICTIONS, stats.evictions);
    set(record, PD_BOARD_INVALIDATIONS, stats.invalidations);
    set(record, PD_BOARD_FAILED_PINS, stats.failed_pins);
    set(record, PD_BOARD_FAILED_UNPINS, stats.failed_unpins);
    set(record, PD_BOARD_REGIONS, stats.regions);
    set(record, PD_BOARD_BYTES, stats.bytes_pinned);
    set(record, PD_BOARD_DEVICE_BYTES, stats.device_bytes_pinned);
    set(record, PD_BOARD_BUDGET, pd_budget_as_known(cache));
    set(record, PD_BOARD_BUDGET_USED,
        atomic_load_explicit(&contents->budget_used, memory_order_relaxed));
#pragma GCC unroll 16
    for (unsigned i = 0; i < PD_BOARD_REASONS; i++)
        set(record, PD_BOARD_UNCACHED + i, contents->stats.uncached[i]);
}

static struct pd_board_text *begin_edition(const struct pindown_cache *cache)
{
    pd_lock(&pd_contents(cache)->lock);
    atomic_fetch_add(&cache->record->edition, 1);
    return &cache->record->text;
}

static void end_edition(const struct pindown_cache *cache)
{
    atomic_fetch_add(&cache->record->edition, 1);
    pd_unlock(&pd_contents(cache)->lock);
}

/* It goes round again if the alerts have changed meanwhile, so that a late thread writes no lie. */
void pd_show_monitor(const struct pindown_cache *cache)
{
    struct pd_contents *const contents = pd_contents(cache);
    unsigned left = MOST_DESCRIPTIONS;
    do {
        const uint32_t alerts = pd_monitor_lasting_alerts();
        const struct pindown_monitor_info info = pd_monitor_describe(&contents->client);
        struct pd_board_text *const text = begin_edition(cache);
        snprintf(text->monitor, sizeof text->monitor, "%s", pindown_monitor_name(info.monitor));
        snprintf(text->why, sizeof text->why, "%s", info.why);
        atomic_store(&contents->shown_alerts, alerts);
        end_edition(cache);
    } while (pd_monitor_has_changed(cache) && --left);
    atomic_store(&cache->record->serial, contents->serial);
}

/* Idle caches too, and those whose gets all stay on the fast path. */
void pd_show_changed_monitors(void)
{
    for (uint32_t id = 0; id < pd_caches_end(); id++) {
        const struct pindown_cache *const cache = pd_caches_enter(id);
        if (!cache)
            continue;
        if (pd_monitor_has_changed(cache))
            pd_show_monitor(cache);
        pd_caches_leave(id);
    }
}

void pd_show_warning(const struct pindown_cache *cache, const char *warning)
{
    char *const warnings = begin_edition(cache)->warnings;
    const size_t used = strnlen(warnings, PD_BOARD_WARNINGS);
    snprintf(warnings + used, PD_BOARD_WARNINGS - used, "%s\n", warning);
    end_edition(cache);
}
