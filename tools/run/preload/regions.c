/* SPDX-License-Identifier: MIT */
/* Has each registration monitored for as long as it lasts, and counts its cost. */
#include "regions.h"

#include "arena.h"
#include "record.h"
#include "region_table.h"
#include "segment.h"
#include "watcher.h"

enum { MAX_REMEMBERED = 1 << 14 };

const struct registration *region_registration(const struct region *region)
{
    return &region->is;
}

/* Takes a region out of by_range. Returns it if it is deregistered, and so can be destroyed. */
static struct region *forget(struct region *region)
{
    LIST_REMOVE(region, by_range);
    region->is_latest = false;
    if (!region->is_remembered)
        return NULL;
    TAILQ_REMOVE(&region_table->remembered, region, by_age);
    region_table->remembered_count--;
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
    table_lock();
    struct region *earlier = table_find_alike(&region->is);
    const bool repeated = earlier && !atomic_load(&earlier->releases.changed);
    if (earlier)
        earlier = forget(earlier);
    region->is_latest = releases_are_followed(&region->releases);
    if (region->is_latest)
        LIST_INSERT_HEAD(table_range_bucket(region->is.range), region, by_range);
    table_link(region);
    region_table->pinned += pinned_by(&region->is);
    if (region_table->pinned > atomic_load(peak))
        atomic_store(peak, region_table->pinned);
    table_unlock();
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
    table_lock();
    region_table->pinned -= pinned_by(&region->is);
    if (region->is_latest) {
        region->is_remembered = true;
        TAILQ_INSERT_TAIL(&region_table->remembered, region, by_age);
        const bool too_many = ++region_table->remembered_count > MAX_REMEMBERED;
        if (atomic_load(&region->releases.changed))
            unwanted = forget(region);
        else
            unwanted = too_many ? forget(TAILQ_FIRST(&region_table->remembered)) : NULL;
    }
    table_unlock();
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
    table_lock();
    struct region *const region = table_find(name);
    if (region)
        table_unlink(region);
    table_unlock();
    return region;
}

void regions_put_back(struct region *region)
{
    if (!region)
        return;
    table_lock();
    table_link(region);
    table_unlock();
}

void regions_put_back_changed(struct region *region, const struct registration *now)
{
    table_lock();
    region->is = *now;
    region->releases.remote_write = now->remote_write;
    table_link(region);
    table_unlock();
}

void regions_finish(struct region *region)
{
    end_region(region, true);
}

void regions_visit(void (*visit)(void *ctx, const struct registration *registration), void *ctx)
{
    table_lock();
    for (const struct region *at = TAILQ_FIRST(&region_table->live); at;
         at = TAILQ_NEXT(at, by_age))
        visit(ctx, &at->is);
    table_unlock();
}

void regions_finish_owner(uintptr_t owner, bool deregistered)
{
    struct queue ended = TAILQ_HEAD_INITIALIZER(ended);
    table_lock();
    for (struct region *region = TAILQ_FIRST(&region_table->live), *next; region; region = next) {
        next = TAILQ_NEXT(region, by_age);
        if (region->is.name.owner == owner) {
            table_unlink(region);
            TAILQ_INSERT_TAIL(&ended, region, by_age);
        }
    }
    table_unlock();
    for (struct region *region = TAILQ_FIRST(&ended), *next; region; region = next) {
        next = TAILQ_NEXT(region, by_age);
        end_region(region, deregistered);
    }
}

bool regions_any_on_gpu(void)
{
    return region_table->any_on_gpu;
}

void regions_record_gpu_release(const struct pindown_release *release)
{
    if (pthread_rwlock_rdlock(&region_table->lock) != 0)
        return;
    for (struct region *at = TAILQ_FIRST(&region_table->live); at; at = TAILQ_NEXT(at, by_age))
        releases_record_gpu(&at->releases, release);
    for (struct region *at = TAILQ_FIRST(&region_table->remembered); at;
         at = TAILQ_NEXT(at, by_age))
        releases_record_gpu(&at->releases, release);
    table_unlock();
}
