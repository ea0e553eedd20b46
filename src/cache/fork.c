/* SPDX-License-Identifier: MIT */
/*
 * The fork may come from a signal handler that has interrupted this library, so the handler only
 * tries locks. What it cannot do without one, or without a callback, is left to the next reap.
 */
#include "cache/fork.h"

#include <errno.h>

#include "cache/budget.h"
#include "cache/caches.h"
#include "cache/entries.h"
#include "cache/reap.h"
#include "cache/scan.h"
#include "os/callbacks.h"
#include "os/huge_pages.h"
#include "os/lease.h"
#include "pool/slabs.h"

/* What the idle entries that stay may add to the fork, in all caches together. */
struct allowance {
    size_t bytes;
    size_t huge_pages; /* a pin of any part of a transparent huge page has all of it copied */
};
enum { SMALL_BYTES = 1 << 20, SMALL_HUGE_BYTES = 8 << 20 };

static bool is_idle_and_private(const struct pd_entry *entry)
{
    const union pd_state state = pd_node_state(&entry->node);
    return pd_is_live(state) && !state.device && !state.aliased && !pd_looks_held(entry) &&
           !pd_is_arena(entry);
}

/* last: the huge pages of the previous entry, which are not counted again. */
static bool take_from(struct allowance *allowance, struct pd_span span, struct pd_span *last)
{
    const struct pd_span huge =
        pd_round_out(span.start, pd_span_len(span), pd_transparent_huge_page() - 1);
    const size_t huge_bytes = pd_span_covers(*last, huge) ? 0 : pd_span_len(huge);
    if (pd_charge(span) > allowance->bytes || huge_bytes > allowance->huge_pages)
        return false;
    allowance->bytes -= pd_charge(span);
    allowance->huge_pages -= huge_bytes;
    *last = huge;
    /* The copy of a reserved huge page needs a free one, and the fork fails if there is none. */
    return !huge_bytes ||
           (pd_page_size_at(huge.start) == pd_page_mask() + 1 &&
            pd_page_size_at(huge.end - pd_transparent_huge_page()) == pd_page_mask() + 1);
}

static bool may_stay(const struct pindown_cache *cache, struct allowance *allowance)
{
    /* There a child would lack the pages, however few. */
    if (cache->backend.flags & PINDOWN_BACKEND_FORK_HOLES)
        return false;
    const struct pd_contents *const contents = pd_contents(cache);
    struct allowance left = *allowance;
    struct pd_span last = {0, 0};
    for (const struct pd_entry *entry = pd_first_cached(contents); entry;
         entry = pd_next_cached(contents, entry)) {
        /*
         * A pin would keep a huge page whole, and its charge, where the fork might have split it.
         */
        if (is_idle_and_private(entry) && ((entry->charged_apart && pd_has_user_limit(cache)) ||
                                           !take_from(&left, pd_node_span(&entry->node), &last)))
            return false;
    }
    *allowance = left;
    return true;
}

static void retire_idle_and_private(const struct pd_contents *contents)
{
    for (struct pd_entry *entry = pd_first_cached(contents); entry;
         entry = pd_next_cached(contents, entry)) {
        if (is_idle_and_private(entry))
            pd_entry_retire(entry, pd_node_state(&entry->node), PD_EVICTED);
    }
}

static void give_up_idle(struct pindown_cache *cache, struct allowance *allowance)
{
    struct pd_contents *const contents = pd_contents(cache);
    /* A single try would usually fail while another thread misses, and the pins would stay. */
    if (!pd_try_lock_briefly(&contents->lock))
        return;
    if (pd_scan_try_all() && !may_stay(cache, allowance))
        retire_idle_and_private(contents);
    pd_unlock_and_reap_quietly(cache);
}

static void before_fork(void)
{
    if (pd_inside_callback())
        return;
    const int saved = errno, cancel = pd_hold_cancel();
    struct allowance allowance = {SMALL_BYTES, SMALL_HUGE_BYTES};
    for (uint32_t id = 0; id < pd_caches_end(); id++) {
        struct pindown_cache *const cache = pd_caches_enter(id);
        if (!cache)
            continue;
        if (cache->backend.flags & PINDOWN_BACKEND_FORK_UNPINS &&
            !(cache->options.flags & PINDOWN_OPTION_KEEP_AT_FORK))
            give_up_idle(cache, &allowance);
        pd_caches_leave(id);
    }
    /* The child may want a part of the user's budget. */
    pd_budget_give_back(true);
    pd_allow_cancel(cancel);
    errno = saved;
}

int pd_add_fork_handlers(void)
{
    static atomic_bool added;
    /* Two threads may both add the handlers. It does no harm if they run twice. */
    if (!atomic_load(&added) && (!pd_pool_add_fork_handlers() ||
                                 pthread_atfork(before_fork, NULL, pd_lease_close_inherited) != 0))
        return pindown_fail(-ENOMEM, "no memory for a fork handler");
    atomic_store(&added, true);
    return 0;
}
