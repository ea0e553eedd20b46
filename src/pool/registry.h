/* SPDX-License-Identifier: MIT */
/* What all pools of a process share: the list of slabs, the locks, and the handling of fork(). */
#ifndef PD_POOL_REGISTRY_H
#define PD_POOL_REGISTRY_H

#include "ranges.h"

#include <pthread.h>

struct pd_slab_listing {
    struct pd_range_node range;
    uint32_t access;
};

/* A lock for a new pool, which fork() leaves unlocked in the child. NULL if memory is short. */
pthread_mutex_t *pd_registry_pool_lock(void);

/* Grows by one in each forked child, whose list of slabs starts empty. */
unsigned pd_registry_generation(void);

void pd_registry_add(struct pd_slab_listing *listing);
void pd_registry_remove(const struct pd_slab_listing *listing);

#ifdef PINDOWN_TEST_POINTS
/* For the checker: returns what check() says of the tree of all slabs, under its lock. */
const char *pd_registry_inspect(const char *(*check)(const struct pd_range_node *root));
#endif

#endif
