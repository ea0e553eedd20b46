/* SPDX-License-Identifier: MIT */
/* Begins and ends this process's registrations. Call these only if session_start() returned true.
 */
#ifndef RUN_REGIONS_H
#define RUN_REGIONS_H

#include "journal.h"
#include "verbs_cache/interface.h"

#include <pindown/monitor.h>

/* A device context and an lkey, or a ring and a buffer index. */
struct region_name {
    uintptr_t owner;
    uint32_t key;
};

struct registration {
    struct region_name name;
    struct span range;
    uint64_t device_addr; /* how operations address the range's first byte */
    uintptr_t domain;     /* with range and access, what makes two registrations alike */
    uint32_t access, site;
    uint32_t remote_key;
    bool remote_access, remote_write;
    bool on_demand;            /* it cannot go stale */
    bool unpinned;             /* on demand, or a dma-buf */
    uint64_t gpu_id;           /* see gpu_allocation_id() */
    enum cache_mode cached_by; /* the first form of --cache that would take it */
    uint64_t ns;
};

struct region;

void regions_add(const struct registration *registration);
void regions_add_failure(uint64_t ns);

/*
 * Takes a region out of the table before it is deregistered, since another thread can be given the
 * same name right afterwards. The caller must then finish it or put it back. regions_take() returns
 * NULL for an unknown name, and the other two accept NULL.
 */
struct region *regions_take(struct region_name name);
void regions_put_back(struct region *region);
void regions_finish(struct region *region);

/* Puts a region back with another name, domain or access; the range must be the same. */
void regions_put_back_changed(struct region *region, const struct registration *now);

const struct registration *region_registration(const struct region *region);

/* Visits each live registration, with the table locked. */
void regions_visit(void (*visit)(void *ctx, const struct registration *registration), void *ctx);

/* Ends all of an owner's regions. Unless "deregistered", they count as never deregistered. */
void regions_finish_owner(uintptr_t owner, bool deregistered);

bool regions_any_on_gpu(void);
void regions_record_gpu_release(const struct pindown_release *release);

#endif
