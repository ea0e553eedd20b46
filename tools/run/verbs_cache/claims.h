/* SPDX-License-Identifier: MIT */
/*
 * Keeps a cached region to one holder at a time, on a device whose users need that. libfabric's EFA
 * provider files its regions by key, and fails a registration whose key it has already.
 */
#ifndef RUN_CACHE_CLAIMS_H
#define RUN_CACHE_CLAIMS_H

#include <infiniband/verbs.h>
#include <stdbool.h>

/* EFA is the one device with no node type. */
static inline bool claims_are_needed(const struct ibv_context *context)
{
    return context->device->node_type == IBV_NODE_UNSPECIFIED;
}

/* Returns false if the region is taken. */
bool claims_take(const struct ibv_mr *region);
void claims_give_back(const struct ibv_mr *region);

#endif
