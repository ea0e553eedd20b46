/* SPDX-License-Identifier: MIT */
/*
 * Threads that miss on the same memory together register it once. The first miss "leads", and the
 * others wait for its pin and then look again.
 */
#ifndef PD_CACHE_COALESCE_H
#define PD_CACHE_COALESCE_H

#include "cache/query.h"

/* A get keeps one of these across its lookups. It starts as zero. */
struct pd_patience {
    uint32_t publications; /* the cache's count of them, from before the last lookup */
    unsigned looks;        /* how often it has been sent to look again */
    int64_t deadline;      /* 0 until the first wait */
    bool spent;
};

/* The wait for a pin has a bound, since the waiter may hold a lock that this pin() needs. */
static inline int64_t pd_patience_ms(size_t len)
{
    enum { WAIT_MS = 1000, WAIT_MS_PER_MIB = 4 };
    return WAIT_MS + WAIT_MS_PER_MIB * (int64_t)(len >> 20);
}

static inline void pd_before_lookup(const struct pd_contents *contents,
                                    struct pd_patience *patience)
{
    patience->publications = atomic_load(&contents->publications);
}

/* Hold the cache's lock for the rest. This one drops it while it waits. True: look again. */
bool pd_await_leader(struct pd_contents *contents, const struct pd_query *query, size_t planned,
                     struct pd_patience *patience);
void pd_begin_leading(struct pd_contents *contents, struct pd_entry *entry);
/* Does nothing for an entry that does not lead. */
void pd_end_leading(struct pd_contents *contents, struct pd_entry *entry);

/*
 * For an entry that is about to be published, if others have been since its lookup. The first tells
 * whether one of those serves all that it would. The second retires those that it serves for,
 * which a piece of an arena always does.
 */
bool pd_is_duplicate(const struct pd_contents *contents, const struct pd_entry *entry,
                     const struct pd_query *query);
void pd_retire_duplicates(const struct pd_contents *contents, const struct pd_entry *entry);

#endif
