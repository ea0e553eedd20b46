/* SPDX-License-Identifier: MIT */
/* Keeps this process's registrations by name, by range and by remote key. */
#ifndef RUN_REGION_TABLE_H
#define RUN_REGION_TABLE_H

#include "regions.h"
#include "releases.h"

#include <pthread.h>
#include <sys/queue.h>

enum { BUCKETS = 1 << 15 };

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
struct region_table {
    pthread_rwlock_t lock; /* guards all below and the regions' links; the monitor never takes it */
    struct bucket by_name[BUCKETS], by_range[BUCKETS], by_remote_key[BUCKETS];
    struct queue live, remembered;
    size_t remembered_count;
    uint64_t pinned;
    /* These only grow, and are read without the lock. */
    _Atomic uint64_t lowest_remote, remote_end;
    _Atomic bool any_on_gpu;
};

extern struct region_table *region_table;

bool table_start(void);

/* table_lock() takes it for writing. */
void table_lock(void);
void table_unlock(void);

/* Hold the lock for the rest, except to find a bucket. */
struct region *table_find(struct region_name name);
struct region *table_find_alike(const struct registration *registration);
void table_link(struct region *region);
void table_unlink(struct region *region);
struct bucket *table_range_bucket(struct span range);
struct bucket *table_remote_key_bucket(uint32_t key);

#endif
