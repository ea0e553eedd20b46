/* SPDX-License-Identifier: MIT */
/* Keeps registrations by name and by range, counts their cost, and checks each use of one. */
#include "regions.h"

#include "arena.h"
#include "record.h"
#include "releases.h"
#include "segment.h"
#include "watcher.h"

#include <pthread.h>
#include <sys/queue.h>
#include <time.h>

enum { BUCKETS = 1 << 15, MAX_REMEMBERED = 1 << 14 };
/* Below this, an address is an offset, which any small number in a message would resemble. */
#define LOWEST_ADDRESS 0x10000U

struct region {
    struct registration is;
    struct releases releases;
    LIST_ENTRY(region) by_name, by_range, by_remote_key;
    TAILQ_ENTRY(region) by_age; /* in "live" or in "remembered" */
    bool is_latest; /* the latest of the registrations that are alike, and in by_range */
    bool is_remembered;
};

LIST_HEAD(bucket, region);
TAILQ_HEAD(queue, region);

/*
 * A deregistered region stays in "remembered" and keeps its watch, so that a later registration of
 * the same unchanged pages can be counted as a repeat.
 */
static struct {
    pthread_rwlock_t lock; /* guards all below and the regions' links; the monitor never takes it */
    struct bucket by_name[BUCKETS], by_range[BUCKETS], by_remote_key[BUCKETS];
    struct queue live, remembered;
    size_t remembered_count;
    uint64_t pinned;
    /* These only grow, and are read without the lock. */
    _Atomic uint64_t lowest_remote, remote_end;
    _Atomic bool any_on_gpu;
} * table;

bool regions_start(void)
{
    table = arena_map(sizeof *table);
    return table != NULL;
}

const struct registration *region_registration(const struct region *region)
{
    return &region->is;
}

static void lock_table(void)
{
    pthread_rwlock_wrlock(&table->lock);
    if (!table->live.tqh_last) { /* the first time, and again after fork() */
        TAILQ_INIT(&table->live);
        TAILQ_INIT(&table->remembered);
    }
}

static void unlock_table(void)
{
    pthread_rwlock_unlock(&table->lock);
}

static struct bucket *name_bucket(struct region_name name)
{
    return &table->by_name[hash_mix(hash_mix(0, name.owner), name.key) % BUCKETS];
}

static struct bucket *range_bucket(struct span range)
{
    return &table->by_range[hash_mix(hash_mix(0, range.addr), range.len) % BUCKETS];
}

static struct bucket *remote_key_bucket(uint32_t key)
{
    return &table->by_remote_key[hash_mix(0, key) % BUCKETS];
}

static struct region *find_by_name(struct region_name name)
{
    struct region *region = LIST_FIRST(name_bucket(name));
    while (region && (region->is.name.owner != name.owner || region->is.name.key != name.key))
        region = LIST_NEXT(region, by_name);
    return region;
}

static bool are_alike(const struct registration *a, const struct registration *b)
{
    return a->range.addr == b->range.addr && a->range.len == b->range.len &&
           a->domain == b->domain && a->access == b->access;
}

static struct region *find_alike(const struct registration *registration)
{
    struct region *region = LIST_FIRST(range_bucket(registration->range));
    while (region && !are_alike(&region->is, registration))
        region = LIST_NEXT(region, by_range);
    return region;
}

static bool can_be_offered(const struct registration *is)
{
    return is->remote_access && !is->on_demand && is->device_addr >= LOWEST_ADDRESS;
}

static void link_offerable(struct region *region)
{
    const struct registration *const is = &region->is;
    LIST_INSERT_HEAD(remote_key_bucket(is->remote_key), region, by_remote_key);
    if (!table->lowest_remote || is->device_addr < table->lowest_remote)
        table->lowest_remote = is->device_addr;
    if (is->device_addr + is->range.len > table->remote_end)
        table->remote_end = is->device_addr + is->range.len;
}

static void link_live(struct region *region)
{
    if (can_be_offered(&region->is))
        link_offerable(region);
    if (region->is.gpu_id)
        table->any_on_gpu = true;
    LIST_INSERT_HEAD(name_bucket(region->is.name), region, by_name);
    TAILQ_INSERT_TAIL(&table->live, region, by_age);
}

static void unlink_live(struct region *region)
{
    if (can_be_offered(&region->is))
        LIST_REMOVE(region, by_remote_key);
    LIST_REMOVE(region, by_name);
    TAILQ_REMOVE(&table->live, region, by_age);
}

/* Takes a region out of by_range. Returns it if it is deregistered, and so can be destroyed. */
static struct region *forget(struct region *region)
{
    LIST_REMOVE(region, by_range);
    region->is_latest = false;
    if (!region->is_remembered)
        return NULL;
    TAILQ_REMOVE(&table->remembered, region, by_age);
    table->remembered_count--;
    return region;
}

/* The caller must not hold the lock, since removing a watch waits for its callbacks. */
static void destroy(struct region *region)
{
    if (!region)
        return;
    releases_unwatch(&region->releases);
    arena_free(region, sizeof *region);
}

static uint64_t pinned_by(const struct registration *registration)
{
    return registration->unpinned ? 0 : pinned_size(registration->range);
}

static void count_left(const struct registration *registration, int64_t change)
{
    struct site_row *const site = &journal->sites[registration->site];
    const int64_t bytes = change * (int64_t)pinned_by(registration);
    record_count(COUNT_LEFT, change);
    record_count(COUNT_LEFT_BYTES, bytes);
    atomic_fetch_add(&site->left, (uint64_t)change);
    atomic_fetch_add(&site->left_bytes, (uint64_t)bytes);
}

static void count_registration(const struct registration *registration, bool repeated)
{
    struct site_row *const site = &journal->sites[registration->site];
    record_count(COUNT_REGISTRATIONS, 1);
    record_count(COUNT_BYTES, (int64_t)pinned_by(registration));
    record_count(COUNT_REGISTER_NS, (int64_t)registration->ns);
    atomic_fetch_add(&site->count, 1);
    atomic_fetch_add(&site->bytes, pinned_by(registration));
    atomic_fetch_add(&site->ns, registration->ns);
    if (repeated) {
        record_count(COUNT_REPEATED, 1);
        record_count(COUNT_REPEATED_NS, (int64_t)registration->ns);
        atomic_fetch_add(&site->repeated, 1);
        if (registration->cached_by)
            record_count(registration->cached_by == CACHE_LOCAL ? COUNT_LOCAL_REPEATS
                                                                : COUNT_REMOTE_REPEATS,
                         1);
    }
    count_left(registration, 1);
}

/* Puts a new region in the table. Returns whether it repeats an earlier one on unchanged pages. */
static bool publish(struct region *region)
{
    _Atomic uint64_t *const peak = &record_process()->counts[COUNT_PEAK_PINNED];
    lock_table();
    struct region *earlier = find_alike(&region->is);
    const bool repeated = earlier && !atomic_load(&earlier->releases.changed);
    if (earlier)
        earlier = forget(earlier);
    region->is_latest = releases_are_followed(&region->releases);
    if (region->is_latest)
        LIST_INSERT_HEAD(range_bucket(region->is.range), region, by_range);
    link_live(region);
    table->pinned += pinned_by(&region->is);
    if (table->pinned > atomic_load(peak))
        atomic_store(peak, table->pinned);
    unlock_table();
    destroy(earlier);
    return repeated;
}

static void end_region(struct region *region, bool deregistered)
{
    if (!region)
        return;
    if (deregistered) {
        record_count(COUNT_DEREGISTRATIONS, 1);
        count_left(&region->is, -1);
    }
    releases_end(&region->releases);
    struct region *unwanted = region;
    lock_table();
    table->pinned -= pinned_by(&region->is);
    if (region->is_latest) {
        region->is_remembered = true;
        TAILQ_INSERT_TAIL(&table->remembered, region, by_age);
        const bool too_many = ++table->remembered_count > MAX_REMEMBERED;
        if (atomic_load(&region->releases.changed))
            unwanted = forget(region);
        else
            unwanted = too_many ? forget(TAILQ_FIRST(&table->remembered)) : NULL;
    }
    unlock_table();
    destroy(unwanted);
}

void regions_add(const struct registration *registration)
{
    /* The name is still in use only if its last region was deregistered without our seeing it. */
    end_region(regions_take(registration->name), true);
    struct region *const region = arena_alloc(sizeof *region);
    if (!region) {
        record_count(COUNT_UNWATCHED, 1);
        return;
    }
    region->is = *registration;
    if (registration->range.len && !registration->on_demand) {
        region->releases.gpu_id = registration->gpu_id;
        region->releases.range = registration->range;
        region->releases.site = registration->site;
        region->releases.remote_write = registration->remote_write;
        releases_watch(&region->releases, watcher_get());
    }
    count_registration(registration, publish(region));
}

void regions_add_failure(uint64_t ns)
{
    record_count(COUNT_FAILED, 1);
    record_count(COUNT_REGISTER_NS, (int64_t)ns);
}

struct region *regions_take(struct region_name name)
{
    lock_table();
    struct region *const region = find_by_name(name);
    if (region)
        unlink_live(region);
    unlock_table();
    return region;
}

void regions_put_back(struct region *region)
{
    if (!region)
        return;
    lock_table();
    link_live(region);
    unlock_table();
}

void regions_put_back_changed(struct region *region, const struct registration *now)
{
    lock_table();
    region->is = *now;
    region->releases.remote_write = now->remote_write;
    link_live(region);
    unlock_table();
}

void regions_finish(struct region *region)
{
    end_region(region, true);
}

void regions_visit(void (*visit)(void *ctx, const struct registration *registration), void *ctx)
{
    lock_table();
    for (const struct region *at = TAILQ_FIRST(&table->live); at; at = TAILQ_NEXT(at, by_age))
        visit(ctx, &at->is);
    unlock_table();
}

void regions_finish_owner(uintptr_t owner, bool deregistered)
{
    struct queue ended = TAILQ_HEAD_INITIALIZER(ended);
    lock_table();
    for (struct region *region = TAILQ_FIRST(&table->live), *next; region; region = next) {
        next = TAILQ_NEXT(region, by_age);
        if (region->is.name.owner == owner) {
            unlink_live(region);
            TAILQ_INSERT_TAIL(&ended, region, by_age);
        }
    }
    unlock_table();
    for (struct region *region = TAILQ_FIRST(&ended), *next; region; region = next) {
        next = TAILQ_NEXT(region, by_age);
        end_region(region, deregistered);
    }
}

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

void regions_check(enum call call, struct region_name name, struct span used, enum outcome *outcome)
{
    if (!used.len)
        return;
    struct finding_row finding = {.call = call, .key = name.key};
    enum outcome found = OUTCOME_UNCHECKED;
    /* Locking fails in a signal handler that interrupted this thread while it held the lock. */
    if (pthread_rwlock_rdlock(&table->lock) == 0) {
        found = examine(find_by_name(name), used, &finding);
        unlock_table();
    }
    if (found == OUTCOME_STALE)
        record_finding(&finding);
    if (found > *outcome)
        *outcome = found;
}

void regions_count_operation(enum outcome outcome)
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

struct span regions_suspect_addresses(void)
{
    const uint64_t end = table->remote_end, lowest = table->lowest_remote;
    if (!end)
        return (struct span){0, 0};
    pindown_watcher_sync(watcher_get());
    return (struct span){lowest, releases_any_damage() ? end - lowest : 0};
}

enum outcome regions_examine_offer(uint32_t remote_key, struct span offered,
                                   struct finding_row *finding)
{
    struct bucket *const bucket = remote_key_bucket(remote_key);
    /* Most of the numbers that are tried are no keys, and should not cost a lock. */
    if (!__atomic_load_n(&LIST_FIRST(bucket), __ATOMIC_RELAXED) ||
        pthread_rwlock_rdlock(&table->lock) != 0)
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
    unlock_table();
    return outcome;
}

bool regions_any_on_gpu(void)
{
    return table->any_on_gpu;
}

void regions_record_gpu_release(const struct pindown_release *release)
{
    if (pthread_rwlock_rdlock(&table->lock) != 0)
        return;
    for (struct region *at = TAILQ_FIRST(&table->live); at; at = TAILQ_NEXT(at, by_age))
        releases_record_gpu(&at->releases, release);
    for (struct region *at = TAILQ_FIRST(&table->remembered); at; at = TAILQ_NEXT(at, by_age))
        releases_record_gpu(&at->releases, release);
    unlock_table();
}
