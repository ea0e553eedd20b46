/* SPDX-License-Identifier: MIT */
/*
 * A miss puts the range in the index, has it monitored, makes room, and pins with no lock held. It
 * publishes the entry only if the budget has room for it, and no release has touched the range
 * meanwhile. Otherwise the registration serves this one get.
 */
#include "cache/miss.h"

#include <errno.h>

#include "cache/budget.h"
#include "cache/domains.h"
#include "cache/entries.h"
#include "cache/evict.h"
#include "cache/limits.h"
#include "cache/log.h"
#include "cache/pin.h"
#include "cache/publish.h"
#include "cache/sharing.h"
#include "cache/show.h"
#include "cache/sweep.h"
#include "cache/warn.h"
#include "os/populate.h"
#include "os/process.h"

/* Under the lock. */
static bool try_to_count(struct pd_miss *miss)
{
    struct pd_contents *const contents = pd_contents(miss->cache);
    const uint32_t account = pd_plan_account(miss->plan);
    miss->unpins = contents->stats.unpins;
    miss->counted = pd_has_room(miss->cache, account, miss->charge);
    if (miss->counted)
        pd_count_region(contents, account, miss->charge, 1);
    return miss->counted;
}

static int insert_entry(struct pd_miss *miss)
{
    const struct pindown_cache *const cache = miss->cache;
    struct pd_contents *const contents = pd_contents(cache);
    const bool device = miss->plan->pieces;
    const union pd_state state = {
        .kind = pd_is_for_arena(miss->query) ? PD_KIND_ARENA : PD_KIND_ENTRY,
        .rights = miss->plan->access,
        .device = device,
        /* The hooks hear of a free that unmaps. The identify of the options goes by ids alone. */
        .notified = device && miss->plan->pieces->adapter->calls.identify,
        .moved_by_fork = cache->backend.flags & PINDOWN_BACKEND_FORK_MOVES && !device,
    };
    miss->leads = miss->uncached == PD_CACHEABLE && miss->query->sync == PD_SYNCED;
    for (struct pd_shortage shortage = {0};;) {
        pd_lock(&contents->lock);
        if (miss->leads && pd_await_leader(contents, miss->query, miss->charge, miss->patience)) {
            pd_unlock(&contents->lock);
            return PD_LOOK_AGAIN;
        }
        miss->entry = pd_entry_new(contents, miss->plan->pieces);
        if (miss->entry) {
            if (miss->leads)
                pd_begin_leading(contents, miss->entry);
            pd_monitor_insert(&contents->client, &miss->entry->node, miss->plan->span, state);
            try_to_count(miss);
        }
        shortage.unpins = contents->stats.unpins;
        pd_unlock(&contents->lock);
        if (miss->entry)
            return 0;
        if (!pd_make_room(miss->cache, &shortage))
            return pindown_fail(-ENOMEM, "no room for more than %u ranges in this process",
                                pd_node_count());
    }
}

static bool keep_identity(const struct pd_miss *miss, uint64_t identity)
{
    struct pd_contents *const contents = pd_contents(miss->cache);
    pd_lock(&contents->lock);
    struct pd_extension *const extension = pd_extension_make(contents, miss->entry);
    if (extension)
        extension->identity = identity;
    pd_unlock(&contents->lock);
    return extension;
}

static bool is_unproved(const struct pd_miss *miss)
{
    return miss->plan->pieces && miss->plan->pieces->first.flags & PINDOWN_MEMORY_UNPROVED;
}

/* A range that will not be cached is monitored too, so that pindown_ref_stale() has an answer. */
static int start_monitoring(struct pd_miss *miss)
{
    const struct pd_query *const query = miss->query;
    const bool device = query->flags & PINDOWN_REQUEST_DEVICE;
    const bool leaves_holes = miss->cache->backend.flags & PINDOWN_BACKEND_FORK_HOLES && !device &&
                              !miss->plan->in_pool && query->role == PD_APART;
    const struct pd_sharing sharing = pd_sharing_for(miss->cache, query);
    const bool too_large =
        pd_is_for_budget(miss) && miss->charge * miss->cache->domain_count > pd_budget();
    /* A witness is too dear for a registration that ends at its put. */
    const bool may_last = miss->uncached == PD_CACHEABLE && !leaves_holes && !too_large;
    const struct pd_memory memory = {
        .pages = pd_pages(miss->plan->span.start, pd_span_len(miss->plan->span)),
        .sync = query->sync,
        .trust_shared = sharing.trusted,
        .checking = may_last ? sharing.checking : PD_CHECK_NEVER,
        .writes = miss->plan->access & PINDOWN_LOCAL_WRITE,
        .in_parallel = pd_is_for_arena(query),
        .maybe_device = pd_has_added_adapters(miss->cache),
        .on_device = device,
    };
    struct pd_monitoring monitoring;
    const int error = pd_monitor_start(&pd_contents(miss->cache)->client, &miss->entry->node,
                                       &memory, &monitoring);
    if (error)
        return error;
    if (PD_UNLIKELY(is_unproved(miss)))
        monitoring.found.validation = PD_UNMONITORED;
    monitoring.found.opt_in &= !sharing.for_all_gets;
    miss->obstacle = monitoring.obstacle;
    miss->misses_truncation = monitoring.misses_truncation;
    if (monitoring.found.validation == PD_UNMONITORED &&
        (monitoring.why != PINDOWN_UNCACHED_SHARED || memory.checking == sharing.checking))
        pd_refuse_caching(miss, monitoring.why);
    if (!pd_needs_validator(monitoring.found) || keep_identity(miss, monitoring.identity)) {
        miss->found = monitoring.found;
    } else {
        pd_monitor_end_validation(monitoring.found, monitoring.identity);
        pd_refuse_caching(miss, PINDOWN_UNCACHED_UNWATCHABLE);
    }
    if (leaves_holes)
        pd_refuse_caching(miss, PINDOWN_UNCACHED_FORK);
    if (too_large)
        pd_refuse_caching(miss, PINDOWN_UNCACHED_LOCK_LIMIT);
    return 0;
}

static int count_against_limits(struct pd_miss *miss)
{
    struct pd_contents *const contents = pd_contents(miss->cache);
    const struct pindown_options *const options = &miss->cache->options;
    const uint32_t account = pd_plan_account(miss->plan);
    for (struct pd_shortage shortage = {.account = account}; !miss->counted;) {
        size_t limit = pd_account_limit(miss->cache, account);
        pd_lock(&contents->lock);
        size_t bytes = pd_account_bytes(contents, account);
        const bool over_own = limit < options->max_bytes && miss->charge > limit - bytes;
        if (!over_own) {
            limit = options->max_bytes;
            bytes = contents->stats.bytes_pinned;
        }
        const uint64_t regions = contents->stats.regions;
        const bool counted = try_to_count(miss);
        pd_unlock(&contents->lock);
        shortage.victims = over_own ? PD_ENTRY_OF_ACCOUNT : PD_ANY_ENTRY;
        shortage.bytes = miss->charge > limit - bytes ? miss->charge - (limit - bytes) : 0;
        shortage.unpins = miss->unpins;
        shortage.account_bytes = bytes;
        if (counted || (over_own ? pd_make_room_in_account : pd_make_room)(miss->cache, &shortage))
            continue;
        if (shortage.bytes)
            return pindown_fail(-ENOSPC,
                                "%zu more bytes would pass the limit of %zu, and all %zu "
                                "that are pinned are in use",
                                miss->charge, limit, bytes);
        return pindown_fail(-ENOSPC, "the limit of %zu regions is reached, and all are in use",
                            (size_t)regions);
    }
    return 0;
}

/* Refuses beforehand what the budget will not take, so that no thread waits for it in vain. */
static void consult_budget(struct pd_miss *miss)
{
    if (!pd_is_for_budget(miss))
        return;
    miss->metering = pd_meter_choose(miss->cache, miss->plan->span);
    if (miss->metering == PD_METER_REFUSE)
        pd_refuse_caching(miss, PINDOWN_UNCACHED_LOCK_LIMIT);
}

/* One thread's pin would fault the pages in one by one. If this fails, the pin says why. */
static void fault_in(const struct pd_miss *miss, const struct pindown_request *request)
{
    if (!(request->flags & PINDOWN_REQUEST_DEVICE) && !miss->found.witnessed &&
        !(miss->cache->backend.flags & PINDOWN_BACKEND_ON_DEMAND) &&
        miss->charge <= pd_lock_limit())
        pd_populate(pd_pages((uintptr_t)request->addr, request->len),
                    PD_POPULATE_PARALLEL |
                        (request->access & PINDOWN_LOCAL_WRITE ? PD_POPULATE_WRITE : 0));
}

static int call_backend(struct pd_miss *miss, const struct pd_request *request)
{
    struct pindown_cache *const cache = miss->cache;
    void **const handle = &miss->entry->ref.visible.handle;
    const bool arena = pd_is_for_arena(miss->query);
    if (PD_UNLIKELY(arena))
        fault_in(miss, &request->visible);
    if (PD_UNLIKELY(cache->domain_count > 1)) {
        /* Where nothing is monitored, a later pin could get other pages, and nobody would know. */
        const enum pd_eagerness ordinary = miss->found.validation ? PD_WHEN_NEEDED : PD_IN_TURN;
        return pd_pin_domains(cache, request, arena ? PD_ALL_AT_ONCE : ordinary, handle);
    }
    const struct pd_pinning pinning = {cache->domains, !miss->plan->widened, miss->metering,
                                       &miss->cost};
    return pd_pin(cache, &pinning, &request->visible, handle);
}

static int pin(struct pd_miss *miss)
{
    const struct pd_query *const query = miss->query;
    consult_budget(miss);
    /* More than was asked for is worth pinning only if it is kept. */
    if (miss->plan->widened && miss->uncached != PD_CACHEABLE)
        return -ESTALE;
    if (miss->uncached != PD_CACHEABLE && miss->leads) {
        struct pd_contents *const contents = pd_contents(miss->cache);
        pd_lock(&contents->lock);
        pd_end_leading(contents, miss->entry);
        pd_unlock(&contents->lock);
    }
    const struct pd_request request = {
        {sizeof request.visible, (void *)miss->plan->span.start, pd_span_len(miss->plan->span),
         query->flags & PINDOWN_REQUEST_EXACT ? pd_with_local_write(query->access)
                                              : miss->plan->access,
         query->flags & ~(unsigned)PD_REQUEST_FOR_PEER},
        miss->plan->pieces};
    const int error = call_backend(miss, &request);
    /* An adapter's ids may come back with their pages, as when a handle is mapped again. */
    if (PD_UNLIKELY(!error && miss->found.validation == PD_BY_ADAPTER) &&
        request.pieces->adapter->calls.identify &&
        !pd_pieces_unchanged(miss->cache, request.pieces, pd_own_span(miss->entry), NULL))
        pd_node_invalidate(&miss->entry->node, pd_node_state(&miss->entry->node));
    return error;
}

static void abandon(const struct pd_miss *miss)
{
    struct pd_contents *const contents = pd_contents(miss->cache);
    pd_entry_end_validation(miss->entry, miss->found);
    pd_lock(&contents->lock);
    if (miss->counted)
        pd_count_region(contents, pd_plan_account(miss->plan), miss->charge, -1);
    atomic_fetch_sub(&miss->entry->ref.count, 1);
    struct pd_waiters due = {0};
    pd_end_leading(contents, miss->entry);
    pd_entry_free(miss->cache, miss->entry, &due);
    pd_show_counts(miss->cache);
    pd_unlock(&contents->lock);
    pd_waiters_call(contents, due);
}

static void warn_of_shortfall(const struct pd_miss *miss)
{
    if (miss->uncached == PD_CACHEABLE) {
        if (PD_UNLIKELY(miss->misses_truncation) &&
            !(miss->cache->backend.flags & PINDOWN_BACKEND_ON_DEMAND))
            pd_warn(miss->cache, PD_WARN_UNHOOKED, miss->query->bytes);
        return;
    }
    const bool hindered =
        miss->uncached == PINDOWN_UNCACHED_SHARED && pd_monitor_obstacle_warning(miss->obstacle);
    pd_warn(miss->cache, hindered ? PD_WARN_OBSTACLE + miss->obstacle : (unsigned)miss->uncached,
            miss->query->bytes);
}

static int attempt(struct pindown_cache *cache, const struct pd_query *query,
                   const struct pd_plan *plan, struct pd_patience *patience,
                   struct pindown_ref **ref)
{
    struct pd_miss miss = {
        cache, query, plan, patience, .charge = pd_charge(plan->span), .uncached = PD_CACHEABLE};
    if (query->flags & PINDOWN_REQUEST_EXACT)
        pd_refuse_caching(&miss, PINDOWN_UNCACHED_EXACT);
    if (PD_UNLIKELY(is_unproved(&miss)))
        pd_refuse_caching(&miss, PINDOWN_UNCACHED_UNPROVED);
    pd_test_point(PD_AT_MISS_PLANNED);
    int error = insert_entry(&miss);
    if (error)
        return error;
    pd_test_point(PD_AT_MISS_PENDING);
    error = pd_plan_holds(plan) ? start_monitoring(&miss) : -ESTALE;
    if (!error && pd_is_for_arena(query) && miss.uncached != PD_CACHEABLE)
        error = PD_NOT_KEPT;
    if (!error) {
        pd_test_point(PD_AT_MISS_MONITORED);
        error = count_against_limits(&miss);
    }
    if (!error)
        error = pin(&miss);
    if (error) {
        abandon(&miss);
        if (error == PD_NOT_KEPT)
            warn_of_shortfall(&miss);
        return error;
    }
    pd_test_point(PD_AT_MISS_PINNED);
    pd_publish(&miss);
    pd_log(&cache->options, PINDOWN_LOG_DEBUG, "miss: pinned %zu bytes at %p, access %#x%s%s",
           pd_span_len(plan->span), (void *)plan->span.start, plan->access,
           miss.uncached == PD_CACHEABLE ? "" : ", not cached: ",
           miss.uncached == PD_CACHEABLE ? "" : pindown_uncached_name(miss.uncached));
    warn_of_shortfall(&miss);
    *ref = &miss.entry->ref.visible;
    return 0;
}

/* If it succeeds, the entry has the pieces. */
static int miss_on(struct pindown_cache *cache, const struct pd_query *query,
                   const struct pd_pieces *pieces, struct pd_patience *patience,
                   struct pindown_ref **ref)
{
    struct pd_plan plan;
    plan.pieces = pieces;
    int error = pd_plan_narrow(cache, query, &plan);
    if (error)
        return error;
    if (cache->budgeted && query->sync == PD_SYNCED)
        pd_budget_review(false);
    if (cache->adapter_count)
        pd_sweep_for_miss(cache, pieces, query->bytes);
    if (query->sync == PD_SYNCED && !(query->flags & PINDOWN_REQUEST_EXACT) &&
        !pd_is_for_arena(query))
        pd_plan_widen(cache, query, &plan);
    error = attempt(cache, query, &plan, patience, ref);
    if (error < 0 && plan.widened) {
        const bool in_pool = plan.in_pool;
        pd_plan_narrow(cache, query, &plan);
        plan.in_pool = in_pool;
        error = attempt(cache, query, &plan, patience, ref);
    }
    if (error < 0 && query->role != PD_RESTORING)
        pd_log(&cache->options, PINDOWN_LOG_WARN, "%s", pindown_last_error());
    return error;
}

int pd_miss(struct pindown_cache *cache, const struct pd_query *query, struct pd_patience *patience,
            struct pindown_ref **ref)
{
    const int cancel = pd_hold_cancel();
    struct pd_pieces *pieces = NULL;
    int error =
        query->flags & PINDOWN_REQUEST_DEVICE ? pd_pieces_collect(cache, query, &pieces) : 0;
    if (!error && (error = miss_on(cache, query, pieces, patience, ref)))
        free(pieces);
    pd_allow_cancel(cancel);
    return error;
}
