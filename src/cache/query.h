/* SPDX-License-Identifier: MIT */
/* A get whose arguments have been checked, and the test of whether an entry serves it. */
#ifndef PD_CACHE_QUERY_H
#define PD_CACHE_QUERY_H

#include "cache/cache.h"

/* What a cache's adapters have said of an address. */
struct pd_answer {
    int error;         /* -ENOENT: none of them knows it */
    unsigned messages; /* pd_error_serial() before they were asked */
    const struct pd_adapter *adapter;
    struct pindown_memory memory;
};

struct pd_query {
    struct pd_span bytes;
    unsigned access, granted; /* the rights that were asked for, and those that this implies */
    unsigned flags;           /* PINDOWN_REQUEST_* */
    const struct pd_answer *answer; /* for its first byte; NULL if no adapter knows that */
    enum pd_sync sync;
    enum pindown_shared shared; /* the cache's, or that of the arena which it lies in */
    enum {
        PD_APART,     /* from any arena */
        PD_IN_ARENA,  /* which has the rights for it, but cannot serve it */
        PD_ADDING,    /* it is no get, but asks for a piece of a new arena */
        PD_RESTORING, /* it asks for a piece again, on behalf of a get */
    } role;
};

static inline bool pd_is_for_arena(const struct pd_query *query)
{
    return query->role >= PD_ADDING;
}

/* Devices demand local write access to memory that a peer can change. */
static inline unsigned pd_with_local_write(unsigned access)
{
    return access & PD_REMOTE_WRITES ? access | PINDOWN_LOCAL_WRITE : access;
}

static inline struct pd_match pd_match_kind(const struct pd_contents *contents, enum pd_kind kind,
                                            unsigned flags)
{
    const struct pd_match match = pd_both(pd_both(pd_owned_by(contents), PD_WHERE(kind, kind)),
                                          PD_WHERE(device, (flags & PINDOWN_REQUEST_DEVICE) != 0));
    return flags & PINDOWN_REQUEST_SHARED ? match : pd_both(match, PD_WHERE(opt_in, false));
}

/*
 * An ordinary entry must have exactly the remote rights of the get, and may have local write access
 * even if the get does not ask for that. An arena may have any further right.
 */
static inline struct pd_wanted pd_wanted_in_any_life(const struct pd_contents *contents,
                                                     unsigned granted, unsigned flags)
{
    const unsigned barred = flags & PD_REQUEST_FOR_PEER ? PD_REMOTE_WRITES : 0;
    const unsigned compared = PD_REMOTE | (granted & PINDOWN_LOCAL_WRITE);
    return (struct pd_wanted){pd_both(pd_match_kind(contents, PD_KIND_ENTRY, flags),
                                      PD_WHERE_BITS(rights, compared, granted)),
                              granted & barred
                                  ? PD_NOTHING
                                  : pd_both(pd_match_kind(contents, PD_KIND_ARENA, flags),
                                            PD_WHERE_BITS(rights, granted | barred, granted))};
}

static inline struct pd_wanted pd_wanted_if(struct pd_wanted wanted, struct pd_match condition)
{
    return (struct pd_wanted){pd_both(wanted.entry, condition), pd_both(wanted.arena, condition)};
}

static inline struct pd_wanted pd_wanted_by(const struct pd_contents *contents,
                                            const struct pd_query *query)
{
    struct pd_wanted wanted = pd_wanted_in_any_life(contents, query->granted, query->flags);
    if (PD_UNLIKELY(pd_is_for_arena(query)))
        wanted.entry = PD_NOTHING;
    return wanted;
}

/* Visits the wanted arenas that cover the bytes, and unless that sets *found the entries. */
static inline void pd_find_wanted(const struct pd_contents *contents, struct pd_span bytes,
                                  struct pd_wanted wanted, pd_node_visitor *visit, void *ctx,
                                  const struct pd_entry *const *found)
{
    struct pd_search search = {bytes, PD_COVERS, PD_FOR_GET, wanted.arena, visit, ctx};
    if (PD_UNLIKELY(atomic_load(&contents->arena_count)))
        pd_index_find(&search);
    search.match = wanted.entry;
    if (!*found)
        pd_index_find(&search);
}

/* The live ordinary entries with these remote rights that could serve a get with these flags. */
static inline struct pd_match pd_match_for(const struct pd_contents *contents, unsigned remote,
                                           unsigned flags)
{
    return pd_both(pd_wanted_in_any_life(contents, remote, flags).entry, PD_WHERE(life, PD_LIVE));
}

#endif
