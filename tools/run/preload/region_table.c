/* SPDX-License-Identifier: MIT */
#include "region_table.h"

#include "arena.h"
#include "record.h"

/* Below this, an address is an offset, which any small number in a message would resemble. */
#define LOWEST_ADDRESS 0x10000U

struct region_table *region_table;

bool table_start(void)
{
    region_table = arena_map(sizeof *region_table);
    return region_table != NULL;
}

void table_lock(void)
{
    pthread_rwlock_wrlock(&region_table->lock);
    if (!region_table->live.tqh_last) { /* the first time, and again after fork() */
        TAILQ_INIT(&region_table->live);
        TAILQ_INIT(&region_table->remembered);
    }
}

void table_unlock(void)
{
    pthread_rwlock_unlock(&region_table->lock);
}

static struct bucket *name_bucket(struct region_name name)
{
    return &region_table->by_name[hash_mix(hash_mix(0, name.owner), name.key) % BUCKETS];
}

struct bucket *table_range_bucket(struct span range)
{
    return &region_table->by_range[hash_mix(hash_mix(0, range.addr), range.len) % BUCKETS];
}

struct bucket *table_remote_key_bucket(uint32_t key)
{
    return &region_table->by_remote_key[hash_mix(0, key) % BUCKETS];
}

struct region *table_find(struct region_name name)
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

struct region *table_find_alike(const struct registration *registration)
{
    struct region *region = LIST_FIRST(table_range_bucket(registration->range));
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
    LIST_INSERT_HEAD(table_remote_key_bucket(is->remote_key), region, by_remote_key);
    if (!region_table->lowest_remote || is->device_addr < region_table->lowest_remote)
        region_table->lowest_remote = is->device_addr;
    if (is->device_addr + is->range.len > region_table->remote_end)
        region_table->remote_end = is->device_addr + is->range.len;
}

void table_link(struct region *region)
{
    if (can_be_offered(&region->is))
        link_offerable(region);
    if (region->is.gpu_id)
        region_table->any_on_gpu = true;
    LIST_INSERT_HEAD(name_bucket(region->is.name), region, by_name);
    TAILQ_INSERT_TAIL(&region_table->live, region, by_age);
}

void table_unlink(struct region *region)
{
    if (can_be_offered(&region->is))
        LIST_REMOVE(region, by_remote_key);
    LIST_REMOVE(region, by_name);
    TAILQ_REMOVE(&region_table->live, region, by_age);
}
