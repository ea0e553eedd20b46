/* SPDX-License-Identifier: MIT */
/*
 * What counts against a cache's own limits. The host's memory and each device's have a limit on
 * bytes of their own, and max_bytes and max_regions bound the sum. Hold the cache's lock.
 */
#ifndef PD_CACHE_LIMITS_H
#define PD_CACHE_LIMITS_H

#include "cache/cache.h"

/* It is at most max_bytes, and needs no lock. */
static inline size_t pd_account_limit(const struct pindown_cache *cache, uint32_t account)
{
    return account ? cache->options.max_device_bytes : cache->options.max_host_bytes;
}

static inline size_t pd_account_bytes(const struct pd_contents *contents, uint32_t account)
{
    return account ? contents->device_bytes[account]
                   : contents->stats.bytes_pinned - contents->stats.device_bytes_pinned;
}

static inline bool pd_has_room(const struct pindown_cache *cache, uint32_t account, size_t bytes)
{
    const struct pd_contents *const contents = pd_contents(cache);
    return contents->stats.regions < cache->options.max_regions &&
           bytes <= cache->options.max_bytes - contents->stats.bytes_pinned &&
           bytes <= pd_account_limit(cache, account) - pd_account_bytes(contents, account);
}

/* change is 1 for a registration that comes, and -1 for one that goes. */
static inline void pd_count_region(struct pd_contents *contents, uint32_t account, size_t bytes,
                                   int change)
{
    contents->stats.regions += (uint64_t)change;
    contents->stats.bytes_pinned += (uint64_t)change * bytes;
    if (PD_UNLIKELY(account)) {
        contents->stats.device_bytes_pinned += (uint64_t)change * bytes;
        contents->device_bytes[account] += (size_t)change * bytes;
    }
}

#endif
