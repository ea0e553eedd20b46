/* SPDX-License-Identifier: MIT */
/* Makes room by unpinning dead entries and evicting idle ones. Hold no lock. */
#ifndef PD_CACHE_EVICT_H
#define PD_CACHE_EVICT_H

#include "cache/clock.h"

/* The caches that share a limit. */
enum pd_sharers { PD_ALL_CACHES, PD_USER_LIMITED_CACHES, PD_CACHES_OF_BACKEND };

/* A miss keeps one of these across its tries to get past a limit. */
struct pd_shortage {
    enum pd_victims victims;
    uint32_t account; /* for PD_ENTRY_OF_ACCOUNT */
    enum pd_sharers among;
    size_t bytes;
    uint64_t unpins;      /* the cache's count of unpins when the miss last met the limit */
    size_t account_bytes; /* and what the account had pinned then */
    unsigned round;
};

/* Returns false if another try is useless: nothing has been unpinned since, and nothing can be. */
bool pd_make_room(struct pindown_cache *cache, struct pd_shortage *shortage);
/* The same for the limit of one account, which no other account's unpins can ease. */
bool pd_make_room_in_account(struct pindown_cache *cache, struct pd_shortage *shortage);
/* Unpins dead entries, or else evicts. False if it found neither. */
bool pd_free_some(struct pindown_cache *cache, const struct pd_shortage *shortage);
/* Waits a moment if another thread is about to free an entry. False if none is. */
bool pd_await_room(struct pindown_cache *cache, const struct pd_shortage *shortage);
/* This one needs the cache's lock, and leaves its victims to the next reap. */
bool pd_evict_some(struct pd_contents *contents, const struct pd_shortage *shortage);

/* Evicts and unpins one idle entry of any kind. False if there is none. */
bool pd_evict_one(struct pindown_cache *cache);
/* Unpins all such entries that nobody holds. Returns the first error of the backend. */
int pd_unpin_idle(struct pindown_cache *cache, enum pd_victims victims);

#endif
