/* SPDX-License-Identifier: MIT */
#include "cache/plan.h"

#include <errno.h>

#include "cache/budget.h"
#include "cache/limits.h"
#include "os/huge_pages.h"
#include "pool/slabs.h"

/* A merged entry takes at most a quarter of a byte limit, so that it never flushes the cache. */
enum { MERGE_SHARE = 4 };

static struct pd_span aligned(const struct pindown_cache *cache, struct pd_span span)
{
    return pd_round_out(span.start, pd_span_len(span), cache->backend.alignment - 1);
}

static bool fits(const struct pindown_cache *cache, uint32_t account, struct pd_span span,
                 size_t share)
{
    return pd_span_len(span) <= cache->backend.max_len &&
           pd_charge(span) <= pd_account_limit(cache, account) / share &&
           (account || pd_charge(span) <= pd_budget_for(cache) / share / cache->domain_count) &&
           pd_span_covers(span, aligned(cache, span));
}

/*
 * A registration cannot be evicted while it is held, so under a limit each page that was not asked
 * for could be the one that makes a later get fail.
 */
static bool may_add_pages(const struct pindown_cache *cache, uint32_t account)
{
    return cache->options.flags & PINDOWN_OPTION_WIDEN ||
           (pd_account_limit(cache, account) == SIZE_MAX &&
            (account || pd_budget_for(cache) == SIZE_MAX));
}

int pd_plan_narrow(const struct pindown_cache *cache, const struct pd_query *query,
                   struct pd_plan *plan)
{
    const struct pd_span bytes = query->bytes, least = aligned(cache, bytes);
    const bool device = query->flags & PINDOWN_REQUEST_DEVICE;
    const bool as_asked = query->granted & PD_REMOTE || query->flags & PINDOWN_REQUEST_EXACT ||
                          pd_is_for_arena(query);
    /* A device's page may have other allocations in it, which a local key gives to nobody. */
    const struct pd_span most = as_asked ? bytes
                                : device ? least
                                         : pd_pages(bytes.start, pd_span_len(bytes));
    if (!pd_span_covers(most, least))
        return pindown_fail(-EINVAL,
                            "the device's alignment of %zu would widen %zu bytes at %p past %s",
                            cache->backend.alignment, pd_span_len(bytes), (void *)bytes.start,
                            as_asked ? "what was asked for" : "the caller's own memory");
    if (pd_span_len(least) > cache->backend.max_len)
        return pindown_fail(-EMSGSIZE, "%zu bytes are more than the device's largest region, %zu",
                            pd_span_len(least), cache->backend.max_len);
    const size_t limit = pd_account_limit(cache, pd_plan_account(plan));
    if (pd_charge(least) > limit)
        return pindown_fail(-EMSGSIZE, "%zu bytes of pages are more than the cache's limit, %zu",
                            pd_charge(least), limit);

    plan->span = pd_span_len(most) <= cache->backend.max_len ? most : least;
    plan->access = query->granted;
    plan->widened = plan->in_pool = plan->alone = false;
    plan->credit = 0;
    plan->replaced_count = 0;
    return 0;
}

struct overlaps {
    struct pd_plan *plan;
    struct pd_span hull;
    unsigned access;
    bool only_inside, same_rights, vouches, passed_over;
};

static bool collect(void *ctx, struct pd_node *node, union pd_state state, struct pd_span span)
{
    struct overlaps *const overlaps = ctx;
    struct pd_plan *const plan = overlaps->plan;
    const unsigned access = state.rights;
    /* A get that vouches for its own bytes does not vouch for those of an entry that is checked. */
    const bool alike = state.validation == PD_BY_NOTIFICATION ||
                       (state.validation == PD_BY_WITNESS && !overlaps->vouches);
    const bool has_rights = overlaps->only_inside
                                ? !(access & ~plan->access)
                                : !overlaps->same_rights || access == plan->access;
    if (!alike || !has_rights) {
        overlaps->passed_over = true;
        return true;
    }
    overlaps->hull = pd_span_hull(overlaps->hull, span);
    overlaps->access |= access;
    plan->replaced[plan->replaced_count].entry = (struct pd_entry *)node;
    plan->replaced[plan->replaced_count].state = state;
    return ++plan->replaced_count < PD_MAX_MERGED;
}

static struct overlaps find_overlaps(const struct pindown_cache *cache,
                                     const struct pd_query *query, struct pd_plan *plan,
                                     bool only_inside)
{
    const struct pd_match match =
        pd_match_for(pd_contents(cache), plan->access & PD_REMOTE, query->flags);
    /*
     * With remote rights, no byte gains even local write access. With several domains the pin comes
     * later, so there is no falling back if some of the bytes turn out to be read-only.
     */
    struct overlaps overlaps = {plan,
                                plan->span,
                                plan->access,
                                only_inside,
                                .same_rights = plan->access & PD_REMOTE || cache->domain_count > 1,
                                .vouches = query->flags & PINDOWN_REQUEST_SHARED};
    plan->replaced_count = 0;
    pd_index_find(&(struct pd_search){plan->span, only_inside ? PD_INSIDE : PD_OVERLAPS, PD_FOR_GET,
                                      match, collect, &overlaps});
    return overlaps;
}

/*
 * Merging keeps the number of regions down, but a sliding window would register the same bytes over
 * and over. So the extra bytes come from a credit, which each miss earns in proportion to its size.
 */
static void merge(const struct pindown_cache *cache, const struct pd_query *query,
                  struct pd_plan *plan)
{
    const struct overlaps overlaps = find_overlaps(cache, query, plan, false);
    plan->alone = !plan->replaced_count && !overlaps.passed_over;
    if (plan->replaced_count == 0)
        return;
    /* The option for remote rights is a request to widen. */
    bool may_widen = plan->access & PD_REMOTE || may_add_pages(cache, 0);
    /* What an adapter says of the host's memory holds only for its own piece. */
    if (PD_UNLIKELY(query->answer))
        may_widen &= pd_span_covers(
            pd_pages((uintptr_t)query->answer->memory.base, query->answer->memory.len),
            overlaps.hull);
    struct pd_contents *const contents = pd_contents(cache);
    const size_t cost = pd_span_len(overlaps.hull) - pd_span_len(plan->span);
    if (cost > atomic_load_explicit(&contents->merge_credit, memory_order_relaxed) +
                   PD_CREDIT_PER_BYTE * pd_span_len(plan->span) ||
        (cost && !(may_widen && fits(cache, 0, overlaps.hull, MERGE_SHARE)))) {
        find_overlaps(cache, query, plan, true);
        return;
    }
    plan->widened = cost || overlaps.access != plan->access;
    plan->span = overlaps.hull;
    plan->access = overlaps.access;
    plan->credit = cost;
}

static void widen_to(const struct pindown_cache *cache, struct pd_span span, bool add_pages,
                     struct pd_plan *plan)
{
    if (!add_pages)
        span = pd_span_common(span, pd_pages(plan->span.start, pd_span_len(plan->span)));
    if (!fits(cache, pd_plan_account(plan), span, 1))
        return;
    plan->widened = !pd_span_covers(plan->span, span);
    plan->span = span;
}

/* With its fork marks on, libibverbs cannot register a part of a reserved huge page. */
static bool is_indivisible(const struct pindown_cache *cache, const struct pd_slab_extent *slab)
{
    return cache->backend.flags & PINDOWN_BACKEND_FORK_HOLES &&
           pd_page_size_at(slab->start) > pd_page_mask() + 1;
}

void pd_plan_widen(const struct pindown_cache *cache, const struct pd_query *query,
                   struct pd_plan *plan)
{
    const bool local = !(plan->access & PD_REMOTE);
    const struct pd_pieces *const pieces = plan->pieces;
    if (pieces) {
        if (local && query->role == PD_APART && !(pieces->first.flags & PINDOWN_MEMORY_UNPROVED))
            widen_to(cache, aligned(cache, pieces->hull), may_add_pages(cache, pieces->account),
                     plan);
        return;
    }
    struct pd_slab_extent slab;
    plan->in_pool = pd_slab_find(plan->span.start, plan->span.end, &slab);
    if (plan->in_pool) {
        const unsigned pools = cache->granted[slab.access % PD_ACCESSES] & PD_REMOTE;
        const bool allowed =
            local || (slab.access & PD_REMOTE && (plan->access & PD_REMOTE) == pools);
        if (allowed)
            widen_to(cache, (struct pd_span){slab.start, slab.end},
                     may_add_pages(cache, 0) || is_indivisible(cache, &slab), plan);
    }
    /* What an arena says of its memory does not hold for an entry that reaches out of it. */
    if ((local || cache->options.flags & PINDOWN_OPTION_MERGE_REMOTE) && !plan->in_pool &&
        query->role == PD_APART)
        merge(cache, query, plan);
    else
        find_overlaps(cache, query, plan, true);
}

bool pd_plan_holds(const struct pd_plan *plan)
{
    if (!plan->widened || plan->in_pool)
        return true;
    /* An event that is being applied may end a merged entry, and have missed the new node. */
    pd_monitor_flush_events();
    for (unsigned i = 0; i < plan->replaced_count; i++)
        if (!pd_node_is_unchanged(&plan->replaced[i].entry->node, plan->replaced[i].state))
            return false;
    return true;
}
