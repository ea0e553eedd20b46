/* SPDX-License-Identifier: MIT */
/* The caches of the program's protection domains. Each is opened at its first registration. */
#ifndef RUN_CACHE_DOMAINS_H
#define RUN_CACHE_DOMAINS_H

#include <infiniband/verbs.h>
#include <pindown/pindown.h>

#include <stdbool.h>

/* NULL if the domain can have none. Regions with relaxed ordering have a cache to themselves. */
struct pindown_cache *domains_cache(struct ibv_pd *pd, bool relaxed);

/* Deregisters every idle region of every cache. Returns whether there was one. */
bool domains_trim(void);

/*
 * Runs end(object), which returns 0 if it has destroyed the object: a protection domain, or a
 * device context with all of its domains. Their idle regions are deregistered first, and their
 * caches are closed only if it succeeds.
 */
int domains_end(void *object, int (*end)(void *object));

#endif
