/* SPDX-License-Identifier: MIT */
/* A get that the fast path could not serve. This checks it, syncs, and searches the index. */
#include "cache/lookup.h"

#include <errno.h>

#include "cache/extension.h"
#include "cache/hints.h"
#include "cache/miss.h"
#include "cache/open.h"
#include "cache/put.h"
#include "cache/reap.h"
#include "cache/shared_room.h"
#include "cache/threads.h"
#include "cache/warn.h"

enum { KNOWN_FLAGS = PINDOWN_REQUEST_EXACT | PINDOWN_REQUEST_LOOKUP | PINDOWN_REQUEST_SHARED };

static bool take_first(void *found, struct pd_node *node, union pd_state state, struct pd_span span)
{
    (void)span;
    struct pd_entry *const entry = (struct pd_entry *)node;
    *(struct pd_found *)found = (struct pd_found){pd_entry_name(entry), entry, state};
    return false;
}

static bool find(const struct pindown_cache *cache, const struct pd_query *query,
                 struct pd_found *found)
{
    const struct pd_match match = pd_match_for(pd_contents(cache), query->granted, query->flags);
    if (pd_hints_find(cache, query->bytes, query->access, &match, found))
        return true;
    found->entry = NULL;
    pd_index_find(
        &(struct pd_search){query->bytes, PD_COVERS, PD_FOR_GET, match, take_first, found});
    if (found->entry)
        pd_hints_set(cache, query, found->entry, true);
    return found->entry;
}

/* Takes a reference. Returns NULL if the entry's state is no longer the one that was seen. */
static struct pindown_ref *hold(struct pd_thread *self, struct pd_entry *entry,
                                union pd_state state)
{
    struct pd_ref *const slot = self ? pd_ring_advance(&self->ring, &pd_self.cursor) : NULL;
    const bool fenced = pd_monitor_demands_fences();
    if (slot)
        atomic_store(&slot->id, pd_entry_name(entry) | (fenced ? PD_REF_SLOW : 0));
    else
        atomic_fetch_add(&entry->ref.count, 1);
    pd_test_point(PD_AT_HIT_HELD);
    if (!pd_node_is_unchanged(&entry->node, state) && !pd_mutated(PD_MUTATION_NO_HIT_RECHECK)) {
        if (slot)
            pindown_put(&slot->visible);
        else
            pd_put_counted(entry);
        return NULL;
    }
    if (!slot)
        return &entry->ref.visible;
    slot->visible.handle = entry->ref.visible.handle;
    return &slot->visible;
}

/* The entry must be held. */
static bool is_valid(const struct pindown_cache *cache, const struct pd_query *query,
                     const struct pd_entry *entry, union pd_state state)
{
    if (!pd_needs_validator(state))
        return true;
    pd_warn(cache, PD_WARN_VALIDATION + state.validation, query->bytes);
    const struct pd_use use = {state, pd_node_span(&entry->node), pd_extension(entry)->identity,
                               true, &query->allocation};
    return pd_monitor_validate(&pd_contents(cache)->client, &use);
}

static struct pindown_ref *look_up(struct pindown_cache *cache, const struct pd_query *query)
{
    for (;;) {
        struct pd_found found;
        if (!find(cache, query, &found))
            return NULL;
        pd_test_point(PD_AT_HIT_FOUND);
        struct pd_thread *const self = pd_thread_self();
        struct pindown_ref *const ref = hold(self, found.entry, found.state);
        if (!ref)
            continue;
        if (!is_valid(cache, query, found.entry, found.state)) {
            pd_node_invalidate(&found.entry->node, found.state);
            pindown_put(ref);
            continue;
        }
        if (ref == &found.entry->ref.visible)
            pd_warn(cache, PD_WARN_NO_SLOT, query->bytes);
        const size_t stripe = (uintptr_t)self / sizeof *self % PD_STRIPES;
        atomic_fetch_add_explicit(&pd_contents(cache)->slow_hits[stripe].count, 1,
                                  memory_order_relaxed);
        pd_mark_recent(found.entry);
        return ref;
    }
}

static int look_up_or_miss(struct pindown_cache *cache, struct pd_query *query,
                           struct pd_patience *patience, struct pindown_ref **ref)
{
    struct pd_contents *const contents = pd_contents(cache);
    query->sync = pd_monitor_sync(&contents->client, PD_SYNC_BRIEFLY);
    pd_test_point(PD_AT_HIT_SYNCED);
    if (PD_UNLIKELY(pd_monitor_alerts())) {
        pd_warn_of_problems(cache);
        pd_reap_other_caches(cache);
    }
    if (pd_has_dead(contents))
        pd_reap(cache, PD_RETRY_ONE);

    pd_before_lookup(contents, patience);
    const bool may_hit = query->sync == PD_SYNCED && !(query->flags & PINDOWN_REQUEST_EXACT);
    struct pindown_ref *const hit = may_hit ? look_up(cache, query) : NULL;
    if (hit) {
        *ref = hit;
        return 0;
    }
    if (query->flags & PINDOWN_REQUEST_LOOKUP)
        return pindown_fail(-ENOENT, "no entry covers %zu bytes at %p", pd_span_len(query->bytes),
                            (void *)query->bytes.start);
    return pd_miss(cache, query, patience, ref);
}

static int check(unsigned access, unsigned flags)
{
    if (access >= PD_ACCESSES)
        return pindown_fail(-EINVAL, "unknown access bits %#x", access & ~(PD_ACCESSES - 1U));
    if (flags & ~(unsigned)KNOWN_FLAGS)
        return pindown_fail(-EINVAL, "unknown request flags %#x", flags & ~(unsigned)KNOWN_FLAGS);
    if (flags & PINDOWN_REQUEST_EXACT && flags & PINDOWN_REQUEST_LOOKUP)
        return pindown_fail(-EINVAL, "an exact registration is never cached, so never looked up");
    return 0;
}

int pd_get(struct pindown_cache *cache, const struct pindown_request *req,
           const struct pd_answer *answer, struct pindown_ref **ref)
{
    const void *const addr = req->addr;
    const size_t len = req->len;
    const unsigned access = req->access, flags = req->flags;
    if (!cache || !ref)
        return pindown_fail(-EINVAL, "the cache, or the output pointer for the reference, is NULL");
    struct pd_contents *const contents = pd_contents(cache);
    int error = pd_check_range(addr, len);
    if (!error)
        error = check(access, flags);
    if (!error && !pd_monitor_is_attached(&contents->client))
        error = pd_reattach(cache);
    if (error)
        return error;

    struct pd_query query = {.bytes = {(uintptr_t)addr, (uintptr_t)addr + len},
                             .access = access,
                             .granted = cache->granted[access],
                             .flags = flags};
    if (cache->options.identify && (error = pd_identify(cache, answer, &query)))
        return error;
    struct pd_patience patience = {0};
    do
        error = look_up_or_miss(cache, &query, &patience, ref);
    while (error == PD_LOOK_AGAIN);
    return error;
}
