/* SPDX-License-Identifier: MIT */
/* A range of ours that peers may use. region.c makes and ends it, and target.c serves it. */
#ifndef FABRIC_REGION_H
#define FABRIC_REGION_H

#include "base/storage.h"
#include "protocol.h"

struct pindown_region {
    TAILQ_ENTRY(pindown_region) link; /* in a bucket of fabric.regions */
    struct pindown_fabric *fabric;
    struct pd_descriptor descriptor;
    struct pd_storage storage;
    struct pindown_ref *ref; /* if one-sided */
    unsigned users;          /* requests and syncs under way */
    int sync_error; /* the kernel reports a failed sync once; every later flush gets this */
    bool withdrawn;
};

static inline struct pd_region_list *pd_region_bucket(struct pindown_fabric *f, uint64_t id)
{
    return &f->regions[id % PD_REGION_BUCKETS];
}

/* Whether a transfer of the peer's to or from the region has begun. */
bool pd_target_uses(const struct pd_peer *peer, const struct pindown_region *region);

#endif
