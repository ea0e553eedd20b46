/* SPDX-License-Identifier: MIT */
/*
 * A miss puts the range in the index, has it monitored, makes room, and pins with no lock held. It
 * publishes the entry only if the budget has room for it, and no release has touched the range
 * meanwhile. Otherwise the registration serves this one get.
 */
#include "cache/miss.h"

#include <errno.h>

#include "cache/budget.h"
#include "cache/device.h"
#include "cache/entries.h"
#include "cache/evict.h"
#include "cache/log.h"
#include "cache/pin.h"
#include "cache/publish.h"
#include "cache/warn.h"

/* Under the lock. */
static bool try_to_count(struct pd_miss *miss)
{
    struct pindown_stats *const stats = &pd_contents(miss->cache)->stats;
    miss->unpins = stats->unpins;
    miss->counted = stats->regions < miss->cache->options.max_regions &&
                    miss->charge <= miss->cache->options.max_bytes - stats->bytes_pinned;
    if (miss->counted) {
        stats->regions++;
        stats->bytes_pinned += miss->charge;
    }
    return miss->counted;
}

static int insert_entry(struct pd_miss *miss)
{
    const struct pindown_cache *const cache = miss->cache;
    struct pd_contents *const contents = pd_contents(cache);
    const bool device = miss->query->flags & PINDOWN_REQUEST_DEVICE;
    const union pd_state state = {
        .kind = PD_KIND_ENTRY,
        .rights = miss->plan->access,
        .device = device,
        .moved_by_fork = cache->backend.flags & PINDOWN_BACKEND_FORK_MOVES && !device,
    };
    miss->leads = miss->uncached == PD_CACHEABLE && miss->query->sync == PD_SYNCED;
    for (struct pd_shortage shortage = {0};;) {
        pd_lock(&contents->lock);
        if (miss->leads && pd_await_leader(contents, miss->query, miss->charge, miss->patience)) {
            pd_unlock(&contents->lock);
            return PD_LOOK_AGAIN;
        }
        miss->entry = pd_entry_new(contents);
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

/* A range that will not be cached is monitored too, so that pindown_ref_stale() has an answer. */
static int start_monitoring(struct pd_miss *miss)
{
    const struct pd_query *const query = miss->query;
    const bool device = query->flags & PINDOWN_REQUEST_DEVICE;
    const struct pd_memory memory = {
        .pages = pd_pages(miss->plan->span.start, pd_span_len(miss->plan->span)),
        .allocation = device ? &query->allocation : NULL,
        .sync = query->sync,
        .trust_shared = query->flags & PINDOWN_REQUEST_SHARED,
    };
    struct pd_monitoring monitoring;
    const int error = pd_monitor_start(&pd_contents(miss->cache)->client, &miss->entry->node,
                                       &memory, &monitoring);
    if (error)
        return error;
    if (monitoring.found.validation == PD_UNMONITORED)
        pd_refuse_caching(miss, monitoring.why);
    if (!pd_needs_validator(monitoring.found) || keep_identity(miss, monitoring.identity)) {
        miss->found = monitoring.found;
    } else {
        pd_monitor_end_validation(monitoring.found.validation, monitoring.identity);
        pd_refuse_caching(miss, PINDOWN_UNCACHED_UNWATCHABLE);
    }
    if (miss->cache->backend.flags & PINDOWN_BACKEND_FORK_HOLES && !device && !miss->plan->in_pool)
        pd_refuse_caching(miss, PINDOWN_UNCACHED_FORK);
    return 0;
}

static int count_against_limits(struct pd_miss *miss)
{
    struct pd_contents *const contents = pd_contents(miss->cache);
    const struct pindown_options *const options = &miss->cache->options;
    for (struct pd_shortage shortage = {0}; !miss->counted;) {
        pd_lock(&contents->lock);
        const bool counted = try_to_count(miss);
        const uint64_t regions = contents->stats.regions, bytes = contents->stats.bytes_pinned;
        pd_unlock(&contents->lock);
        const size_t room = options->max_bytes - bytes;
        shortage.bytes = miss->charge > room ? miss->charge - room : 0;
        shortage.unpins = miss->unpins;
        if (counted || pd_make_room(miss->cache, &shortage))
            continue;
        if (shortage.bytes)
            return pindown_fail(-ENOSPC,
                                "%zu more bytes would pass the limit of %zu, and all %zu "
                                "that are pinned are in use",
                                miss->charge, options->max_bytes, (size_t)bytes);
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
    miss->metering = miss->charge <= pd_budget() ? pd_meter_choose(miss->cache, miss->plan->span)
                                                 : PD_METER_REFUSE;
    if (miss->metering == PD_METER_REFUSE)
        pd_refuse_caching(miss, PINDOWN_UNCACHED_LOCK_LIMIT);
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
    const struct pindown_request request = {
        sizeof request, (void *)miss->plan->span.start, pd_span_len(miss->plan->span),
        query->flags & PINDOWN_REQUEST_EXACT ? pd_with_local_write(query->access)
                                             : miss->plan->access,
        query->flags};
    return pd_pin(miss->cache, &request, !miss->plan->widened, miss->metering,
                  &miss->entry->ref.visible.handle, &miss->cost);
}

static void abandon(const struct pd_miss *miss)
{
    struct pd_contents *const contents = pd_contents(miss->cache);
    pd_entry_end_validation(miss->entry, miss->found);
    pd_lock(&contents->lock);
    if (miss->counted) {
        contents->stats.regions--;
        contents->stats.bytes_pinned -= miss->charge;
    }
    atomic_fetch_sub(&miss->entry->ref.count, 1);
    struct pd_waiters due = {0};
    pd_end_leading(contents, miss->entry);
    pd_entry_free(miss->cache, miss->entry, &due);
    pd_unlock(&contents->lock);
    pd_waiters_call(contents, due);
}

static int attempt(struct pindown_cache *cache, const struct pd_query *query,
                   const struct pd_plan *plan, struct pd_patience *patience,
                   struct pindown_ref **ref)
{
    struct pd_miss miss = {
        cache, query, plan, patience, .charge = pd_charge(plan->span), .uncached = PD_CACHEABLE};
    if (query->flags & PINDOWN_REQUEST_EXACT)
        pd_refuse_caching(&miss, PINDOWN_UNCACHED_EXACT);
    pd_test_point(PD_AT_MISS_PLANNED);
    int error = insert_entry(&miss);
    if (error)
        return error;
    pd_test_point(PD_AT_MISS_PENDING);
    error = pd_plan_holds(plan) ? start_monitoring(&miss) : -ESTALE;
    if (!error) {
        pd_test_point(PD_AT_MISS_MONITORED);
        error = count_against_limits(&miss);
    }
    if (!error)
        error = pin(&miss);
    if (error) {
        abandon(&miss);
        return error;
    }
    pd_test_point(PD_AT_MISS_PINNED);
    pd_publish(&miss);
    pd_log(&cache->options, PINDOWN_LOG_DEBUG, "miss: pinned %zu bytes at %p, access %#x%s%s",
           pd_span_len(plan->span), (void *)plan->span.start, plan->access,
           miss.uncached == PD_CACHEABLE ? "" : ", not cached: ",
           miss.uncached == PD_CACHEABLE ? "" : pindown_uncached_name(miss.uncached));
    if (miss.uncached != PD_CACHEABLE)
        pd_warn(cache, (unsigned)miss.uncached, query->bytes);
    *ref = &miss.entry->ref.visible;
    return 0;
}

int pd_miss(struct pindown_cache *cache, const struct pd_query *query, struct pd_patience *patience,
            struct pindown_ref **ref)
{
    struct pd_plan plan;
    int error = pd_plan_narrow(cache, query, &plan);
    if (error)
        return error;
    const int cancel = pd_hold_cancel();
    if (cache->budgeted && query->sync == PD_SYNCED)
        pd_budget_review(false);
    if (cache->options.identify)
        pd_sweep_allocations(cache);
    if (query->sync == PD_SYNCED && !(query->flags & PINDOWN_REQUEST_EXACT))
        pd_plan_widen(cache, query, &plan);
    error = attempt(cache, query, &plan, patience, ref);
    if (error < 0 && plan.widened) {
        const bool in_pool = plan.in_pool;
        pd_plan_narrow(cache, query, &plan);
        plan.in_pool = in_pool;
        error = attempt(cache, query, &plan, patience, ref);
    }
    if (error < 0)
        pd_log(&cache->options, PINDOWN_LOG_WARN, "%s", pindown_last_error());
    pd_allow_cancel(cancel);
    return error;
}
