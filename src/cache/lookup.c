/* SPDX-License-Identifier: MIT */
/* A get that the fast path could not serve. This checks it, syncs, and searches the index. */
#include "cache/lookup.h"

#include <errno.h>

#include "cache/device_hints.h"
#include "cache/miss.h"
#include "cache/open.h"
#include "cache/put.h"
#include "cache/reap.h"
#include "cache/restore.h"
#include "cache/shared_room.h"
#include "cache/show.h"
#include "cache/sweep.h"
#include "cache/threads.h"
#include "cache/warn.h"

enum { KNOWN_FLAGS = PINDOWN_REQUEST_EXACT | PINDOWN_REQUEST_LOOKUP | PINDOWN_REQUEST_SHARED };

struct finding {
    struct pd_span bytes;
    struct pd_found *found;
};

static bool take_first(void *ctx, struct pd_node *node, union pd_state state, struct pd_span span)
{
    (void)span;
    const struct finding *const finding = ctx;
    struct pd_entry *const entry = (struct pd_entry *)node;
    /* A search on the host has no lock, so it must not look at the node's state again. */
    if (state.device && !pd_is_meant_for(entry, finding->bytes))
        return true;
    *finding->found = (struct pd_found){pd_entry_name(entry), entry, state};
    return false;
}

static bool search(const struct pd_contents *contents, const struct pd_query *query,
                   struct pd_wanted wanted, struct pd_found *found)
{
    found->entry = NULL;
    pd_find_wanted(contents, query->bytes, wanted, take_first,
                   &(struct finding){query->bytes, found},
                   (const struct pd_entry *const *)&found->entry);
    return found->entry;
}

static bool find(const struct pindown_cache *cache, const struct pd_query *query,
                 struct pd_found *found)
{
    struct pd_contents *const contents = pd_contents(cache);
    const struct pd_wanted wanted =
        pd_wanted_if(pd_wanted_by(contents, query), PD_WHERE(life, PD_LIVE));
    if (PD_UNLIKELY(query->flags & PINDOWN_REQUEST_DEVICE)) {
        pd_lock(&contents->lock); /* for the pieces of entries that are not held */
        search(contents, query, wanted, found);
        pd_unlock(&contents->lock);
        if (found->entry)
            pd_device_hints_set(cache, query, found->entry);
        return found->entry;
    }
    if (pd_hints_find(cache, query->bytes, query->access, &wanted, found))
        return true;
    if (search(contents, query, wanted, found))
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
                     struct pd_entry *entry, union pd_state state)
{
    if (PD_UNLIKELY(state.device))
        return pd_pieces_unchanged(cache, pd_pieces_of(entry), query->bytes,
                                   pd_is_for_arena(query) ? NULL : query->answer);
    const bool vouches = query->flags & PINDOWN_REQUEST_SHARED;
    if (!pd_needs_validator(state) || (vouches && state.validation == PD_BY_NOTIFICATION))
        return true;
    const struct pd_client *const client = &pd_contents(cache)->client;
    const struct pd_span pages = pd_pages(query->bytes.start, pd_span_len(query->bytes));
    const struct pd_use use = {
        state, pd_node_span(&entry->node), pd_extension(entry)->identity, true, pages, vouches};
    pd_test_point(PD_AT_HIT_VALIDATING);
    if (!pd_monitor_validate(client, &use) ||
        (pd_node_life(&entry->node) == PD_LOST && !pd_mutated(PD_MUTATION_NO_LAST_LOOK)))
        return false;
    if (vouches && pd_span_covers(pages, use.span))
        pd_monitor_trust(client, &entry->node, state);
    unsigned slow_by = (vouches ? pd_node_state(&entry->node) : state).validation;
    if (state.witnessed && !vouches)
        slow_by = PD_BY_WITNESS;
    if (slow_by != PD_BY_NOTIFICATION)
        pd_warn(cache, PD_WARN_VALIDATION + slow_by, query->bytes);
    return true;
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
        const size_t stripe = (uintptr_t)pd_self.hits / PD_BOARD_BLOCK % PD_BOARD_STRIPES;
        const uint64_t hits = atomic_fetch_add_explicit(&cache->record->slow_hits[stripe].count, 1,
                                                        memory_order_relaxed);
        pd_mark_recent(found.entry);
        if (PD_UNLIKELY(cache->adapter_count))
            pd_sweep_for_hit(cache, hits + 1);
        return ref;
    }
}

static int look_up_or_miss(struct pindown_cache *cache, struct pd_query *query,
                           struct pd_patience *patience, struct pindown_ref **ref)
{
    struct pd_contents *const contents = pd_contents(cache);
    query->sync = pd_monitor_sync(&contents->client, PD_SYNC_BRIEFLY);
    pd_test_point(PD_AT_HIT_SYNCED);
    if (PD_UNLIKELY(pd_monitor_alerts() | pd_shown_alerts(cache))) {
        if (PD_UNLIKELY(pd_monitor_has_changed(cache)))
            pd_show_changed_monitors();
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
    const int error = PD_UNLIKELY(cache->adapter_count) && !pd_is_for_arena(query)
                          ? pd_prepare_host(cache, query)
                          : 0;
    if (error)
        return error;
    if (PD_UNLIKELY(atomic_load(&contents->arena_count)) && !pd_is_for_arena(query))
        return pd_miss_near_arenas(cache, query, patience, ref);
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

static int identify(const struct pindown_cache *cache, struct pd_answer *answer,
                    struct pd_query *query)
{
    if (!answer->adapter)
        pd_ask(cache, 0, query->bytes.start, answer);
    if (answer->error == -ENOENT)
        return 0;
    query->answer = answer;
    query->flags |= answer->memory.kind ? PINDOWN_REQUEST_DEVICE : 0;
    return pd_check_answer(answer, query->bytes.start);
}

int pd_make_query(struct pindown_cache *cache, const struct pindown_request *req,
                  struct pd_answer *answer, struct pd_query *query)
{
    const uintptr_t addr = (uintptr_t)req->addr;
    const size_t len = req->len;
    const unsigned access = req->access, flags = req->flags;
    int error = pd_check_range((const void *)addr, len);
    if (!error)
        error = check(access, flags);
    if (!error && !pd_monitor_is_attached(&pd_contents(cache)->client))
        error = pd_reattach(cache);
    if (error)
        return error;
    *query = (struct pd_query){.bytes = {addr, addr + len},
                               .access = access,
                               .granted = cache->granted[access],
                               .flags = flags,
                               .shared = (enum pindown_shared)cache->options.shared};
    return PD_UNLIKELY(cache->adapter_count) ? identify(cache, answer, query) : 0;
}

int pd_run_query(struct pindown_cache *cache, struct pd_query *query, struct pindown_ref **ref)
{
    struct pd_patience patience = {0};
    int error;
    do
        error = look_up_or_miss(cache, query, &patience, ref);
    while (error == PD_LOOK_AGAIN);
    return error;
}

__attribute__((flatten)) int pd_get(struct pindown_cache *cache, const struct pindown_request *req,
                                    unsigned own_flags, struct pd_answer *answer,
                                    struct pindown_ref **ref)
{
    if (!cache || !ref)
        return pindown_fail(-EINVAL, "the cache, or the output pointer for the reference, is NULL");
    struct pd_answer fresh;
    fresh.adapter = NULL;
    struct pd_query query;
    const int error = pd_make_query(cache, req, answer ? answer : &fresh, &query);
    if (error)
        return error;
    query.flags |= own_flags;
    return pd_run_query(cache, &query, ref);
}
