/* SPDX-License-Identifier: MIT */
/*
 * An entry fills its cache line, so what few entries need is in an extension record: an identity to
 * validate it by, its device, its huge pages, and the waiters of pindown_invalidate_notify(). A
 * waiter is due when all entries that it is linked to are unpinned. All these records are nodes
 * that never enter the index.
 *
 *     entry --> extension --> link --> link
 *                              |        |
 *                              v        v
 *                            waiter   waiter <-- link <-- extension <-- entry
 *
 * Hold the cache's lock, unless a function says otherwise.
 */
#ifndef PD_CACHE_EXTENSION_H
#define PD_CACHE_EXTENSION_H

#include "cache/cache.h"

enum { PD_ENDS = 2 };

struct pd_extension {
    struct pd_node node;
    _Atomic uint64_t identity; /* 0 until its miss has one; it is read with no lock */
    uint32_t links;            /* the first waiter link, or 0 */
    /*
     * See charge.h: the records of its first and last huge page, or 0, and the rest of its charge.
     */
    uint32_t huge_pages[PD_ENDS];
    uint32_t account; /* pd_account_of() its memory */
    size_t charge;
};

struct pd_huge_page {
    struct pd_node node;
    struct pd_span span;
    uint64_t round; /* of pd_freeable(), in which the idle users were counted */
    uint32_t users, idle_users;
};

struct pd_waiter_link {
    struct pd_node node;
    uint32_t waiter;
    uint32_t next; /* the entry's next link, or 0 */
};

struct pd_waiter {
    struct pd_node node;
    void (*unpinned)(void *ctx); /* NULL: nobody is to be called after all */
    void *ctx;
    uint32_t holds;    /* one for each link, and one for its maker until pd_waiter_let_go() */
    uint32_t next_due; /* see struct pd_waiters */
};

_Static_assert(sizeof(struct pd_extension) <= PD_NODE_SIZE &&
                   sizeof(struct pd_huge_page) <= PD_NODE_SIZE &&
                   sizeof(struct pd_waiter) <= PD_NODE_SIZE,
               "the largest records are one node");

/* A list of waiters that are due. It starts as zero. */
struct pd_waiters {
    uint32_t first;
};

/* NULL if the entry has none. It needs no lock if the caller holds a reference to the entry. */
static inline struct pd_extension *pd_extension(const struct pd_entry *entry)
{
    const uint32_t id = atomic_load_explicit(&entry->ref.id, memory_order_relaxed) & PD_REF_NODE;
    return id ? (struct pd_extension *)pd_node_at(id) : NULL;
}

/* That of an entry's extension, or 0. It needs no lock, but means nothing if the entry has gone. */
uint64_t pd_identity_of(const struct pd_node *node);

static inline uint32_t pd_entry_account(const struct pd_entry *entry)
{
    return pd_is_on_device(entry) ? pd_extension(entry)->account : 0;
}

static inline struct pd_huge_page *pd_huge_page_at(uint32_t id)
{
    return (struct pd_huge_page *)pd_node_at(id);
}

/* A node for any of these records, or NULL if there is no room. */
void *pd_record_take(struct pd_contents *contents);
/* Makes the entry's extension, unless it has one. NULL if there is no room. */
struct pd_extension *pd_extension_make(struct pd_contents *contents, struct pd_entry *entry);
void pd_extension_free(struct pd_contents *contents, struct pd_extension *extension,
                       struct pd_waiters *due);

/* These two return NULL and false if there is no room. */
struct pd_waiter *pd_waiter_new(struct pd_contents *contents);
bool pd_waiter_link(struct pd_contents *contents, struct pd_waiter *waiter, struct pd_entry *entry);
/* Drops one hold on the waiter, and adds it to *due if that was the last. */
void pd_waiter_let_go(struct pd_waiter *waiter, struct pd_waiters *due);
/* Calls the program back for each waiter, and frees it. Hold no lock. */
void pd_waiters_call(struct pd_contents *contents, struct pd_waiters due);

#endif
