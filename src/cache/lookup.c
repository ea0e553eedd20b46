/* SPDX-License-Identifier: MIT */
/* A get that the fast path could not serve: checks, catching up, and a search of the index. */
#include <errno.h>

#include "cache/hints.h"
#include "cache/warn.h"
#include "monitor/hooks/hooks.h"
#include "monitor/mappings.h"
#include "os/error.h"

enum { KNOWN_FLAGS = PINDOWN_REQUEST_EXACT | PINDOWN_REQUEST_LOOKUP | PINDOWN_REQUEST_SHARED };

struct search {
    struct pd_match match;
    struct pd_found *found;
};

static bool consider(void *ctx, struct pd_node *node, uint64_t state, struct pd_span span)
{
    (void)span;
    const struct search *const search = ctx;
    if (((uint32_t)state & search->match.mask) != search->match.wanted)
        return true;
    struct pd_entry *const entry = (struct pd_entry *)node;
    *search->found = (struct pd_found){pd_entry_name(entry), entry, state};
    return false;
}

static bool find(const struct pindown_cache *cache, const struct pd_query *query,
                 struct pd_found *found)
{
    struct search search = {pd_match_for(pd_live(cache), query->granted), found};
    if (query->flags & PINDOWN_REQUEST_SHARED)
        search.match.mask &= ~(uint32_t)PD_NODE_OPT_IN;
    if (query->flags & PINDOWN_REQUEST_DEVICE)
        search.match.wanted |= PD_NODE_DEVICE;

    if (pd_hints_find(cache, query->bytes, query->access, &search.match, found))
        return true;
    found->entry = NULL;
    pd_index_covers(query->bytes, consider, &search);
    if (found->entry)
        pd_hints_set(cache, query, found->entry, true);
    return found->entry;
}

/* NULL if the entry is no longer what state says. */
static struct pindown_ref *hold(struct pd_thread *self, struct pd_entry *entry, uint64_t state)
{
    struct pd_ref *const slot = self ? pd_ring_advance(&self->ring, &pd_self.cursor) : NULL;
    const bool fenced = atomic_load(&pd_alert.bits) & PD_ALERT_FENCE;
    if (slot)
        atomic_store(&slot->id, pd_entry_name(entry) | (fenced ? PD_REF_SLOW : 0));
    else
        atomic_fetch_add(&entry->ref.count, 1);
    pd_step(PD_STEP_HIT_HELD);
    if (atomic_load(&entry->node.state) != state && pd_defends(PD_DEFENCE_HIT_RECHECK)) {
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

/* For memory whose release no event reports. The entry is held. */
static bool is_current(const struct pindown_cache *cache, const struct pd_query *query,
                       const struct pd_entry *entry, uint64_t state)
{
    if (state & PD_NODE_DEVICE)
        return pd_annex(entry)->identity == query->allocation.id;
    if (!(state & PD_NODE_VERIFY))
        return true;
    pd_warn(cache, PD_WARN_CHECKED_HIT, query->bytes);
    const struct pd_span span = pd_node_span(&entry->node);
    const bool needs_hooks = !(state & PD_NODE_OPT_IN && state & PD_NODE_ALIASED) &&
                             pd_live(cache)->client.uses & PINDOWN_USES_HOOKS;
    if (needs_hooks)
        pd_hooks_audit();
    return (!needs_hooks || pd_client_uses(&pd_live(cache)->client) & PINDOWN_USES_HOOKS) &&
           pd_same_identity(pd_pages(span.start, pd_span_len(span)), pd_annex(entry)->identity);
}

static struct pindown_ref *look_up(struct pindown_cache *cache, const struct pd_query *query)
{
    for (;;) {
        struct pd_found found;
        if (!find(cache, query, &found))
            return NULL;
        pd_step(PD_STEP_HIT_FOUND);
        struct pd_thread *const self = pd_thread_self();
        struct pindown_ref *const ref = hold(self, found.entry, found.state);
        if (!ref)
            continue;
        if (!is_current(cache, query, found.entry, found.state)) {
            pd_node_kill(&found.entry->node, found.state, PD_NODE_LOST);
            pindown_put(ref);
            continue;
        }
        if (ref == &found.entry->ref.visible)
            pd_warn(cache, PD_WARN_NO_SLOT, query->bytes);
        const size_t stripe = (uintptr_t)self / sizeof *self % PD_STRIPES;
        atomic_fetch_add_explicit(&pd_live(cache)->slow_hits[stripe].count, 1,
                                  memory_order_relaxed);
        pd_mark_recent(found.entry);
        return ref;
    }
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
        return pindown_fail(-EINVAL, "the cache, or the place for the reference, is NULL");
    struct pd_live *const live = pd_live(cache);
    int error = pd_check_range(addr, len);
    if (!error)
        error = check(access, flags);
    if (!error && !atomic_load(&live->client.attached))
        error = pd_revive(cache);
    if (error)
        return error;

    struct pd_query query = {.bytes = {(uintptr_t)addr, (uintptr_t)addr + len},
                             .access = access,
                             .granted = cache->granted[access],
                             .flags = flags};
    if (cache->options.identify && (error = pd_identify(cache, answer, &query)))
        return error;
    query.sync = pd_client_sync(&live->client, 0, PD_SYNC_BRIEFLY);
    pd_step(PD_STEP_HIT_SYNCED);
    if (PD_UNLIKELY(atomic_load_explicit(&pd_alert.bits, memory_order_relaxed)))
        pd_warn_of_setbacks(cache);
    if (atomic_load(&live->client.owner.dead))
        pd_reap(cache, PD_RETRY_ONE);

    struct pindown_ref *const hit =
        query.sync == PD_SYNCED && !(flags & PINDOWN_REQUEST_EXACT) ? look_up(cache, &query) : NULL;
    if (hit) {
        *ref = hit;
        return 0;
    }
    if (flags & PINDOWN_REQUEST_LOOKUP)
        return pindown_fail(-ENOENT, "no entry covers %zu bytes at %p", len, addr);
    return pd_miss(cache, &query, ref);
}
