/* SPDX-License-Identifier: MIT */
#include "checks.h"

#include "record.h"
#include "region_table.h"
#include "watcher.h"

static enum outcome examine(struct region *region, struct span used, struct finding_row *finding)
{
    if (!region)
        return OUTCOME_UNCHECKED;
    const struct registration *const is = &region->is;
    if (is->on_demand)
        return OUTCOME_EXEMPT;
    const uint64_t offset = used.addr - is->device_addr;
    if (!releases_are_followed(&region->releases) || offset >= is->range.len ||
        used.len > is->range.len - offset)
        return OUTCOME_UNCHECKED;
    pindown_watcher_sync(watcher_get());
    finding->used = (struct span){is->range.addr + offset, used.len};
    finding->registered = is->range;
    finding->site = is->site;
    finding->release = releases_find(&region->releases, finding->used, &finding->released);
    if (finding->release)
        return OUTCOME_STALE;
    return releases_in_doubt(&region->releases) ? OUTCOME_UNCHECKED : OUTCOME_CHECKED;
}

void check_use(enum call call, struct region_name name, struct span used, enum outcome *outcome)
{
    if (!used.len)
        return;
    struct finding_row finding = {.call = call, .key = name.key};
    enum outcome found = OUTCOME_UNCHECKED;
    /* Locking fails in a signal handler that interrupted this thread while it held the lock. */
    if (pthread_rwlock_rdlock(&region_table->lock) == 0) {
        found = examine(table_find(name), used, &finding);
        table_unlock();
    }
    if (found == OUTCOME_STALE)
        record_finding(&finding);
    if (found > *outcome)
        *outcome = found;
}

void count_operation(enum outcome outcome)
{
    static const enum counter counters[] = {
        [OUTCOME_EXEMPT] = COUNT_EXEMPT,
        [OUTCOME_CHECKED] = COUNT_CHECKED,
        [OUTCOME_UNCHECKED] = COUNT_UNCHECKED,
        [OUTCOME_STALE] = COUNT_CHECKED,
    };
    record_count(counters[outcome], 1);
    if (outcome == OUTCOME_STALE)
        record_count(COUNT_STALE, 1);
}

struct span suspect_addresses(void)
{
    const uint64_t end = region_table->remote_end, lowest = region_table->lowest_remote;
    if (!end)
        return (struct span){0, 0};
    pindown_watcher_sync(watcher_get());
    return (struct span){lowest, releases_any_damage() ? end - lowest : 0};
}

enum outcome examine_offer(uint32_t remote_key, struct span offered, struct finding_row *finding)
{
    struct bucket *const bucket = table_remote_key_bucket(remote_key);
    /* Most of the numbers that are tried are no keys, and should not cost a lock. */
    if (!__atomic_load_n(&LIST_FIRST(bucket), __ATOMIC_RELAXED) ||
        pthread_rwlock_rdlock(&region_table->lock) != 0)
        return OUTCOME_EXEMPT;
    enum outcome outcome = OUTCOME_EXEMPT;
    for (struct region *at = LIST_FIRST(bucket); at; at = LIST_NEXT(at, by_remote_key)) {
        const uint64_t offset = offered.addr - at->is.device_addr;
        if (at->is.remote_key != remote_key || offset >= at->is.range.len)
            continue;
        const bool fits = offered.len && offered.len <= at->is.range.len - offset;
        outcome = examine(at, (struct span){offered.addr, fits ? offered.len : 1}, finding);
        finding->key = remote_key;
        if (outcome != OUTCOME_STALE) /* two devices can give out the same key */
            break;
    }
    table_unlock();
    return outcome;
}
