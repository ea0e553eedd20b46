/* SPDX-License-Identifier: MIT */
/*
 * A miss: note the range as pending, watch it, make room, pin with no lock held, and publish only
 * if no release has touched the range meanwhile. Otherwise the registration serves this one get.
 */
#include <errno.h>

#include "cache/hints.h"
#include "cache/plan.h"
#include "cache/warn.h"
#include "monitor/flight.h"
#include "monitor/mappings.h"
#include "os/error.h"
#include "os/process.h"

enum { CACHEABLE = -1, EVICTIONS_OF_NEWCOMERS = 1024 };

struct miss {
    struct pindown_cache *cache;
    const struct pd_query *query;
    const struct pd_plan *plan;
    struct pd_entry *entry;
    size_t charge;
    bool counted;    /* against the cache's limits */
    uint64_t unpins; /* the cache's count when room was last looked for */
    uint64_t cover;  /* the state bits that say how it is monitored */
    int uncached;    /* enum pindown_uncached, or CACHEABLE */
};

static void refuse_caching(struct miss *miss, enum pindown_uncached reason)
{
    if (miss->uncached == CACHEABLE)
        miss->uncached = (int)reason;
}

/* Under the lock. */
static bool try_to_count(struct miss *miss)
{
    struct pindown_stats *const stats = &pd_live(miss->cache)->stats;
    miss->unpins = stats->unpins;
    miss->counted = stats->regions < miss->cache->options.max_regions &&
                    miss->charge <= miss->cache->options.max_bytes - stats->bytes_pinned;
    if (miss->counted) {
        stats->regions++;
        stats->bytes_pinned += miss->charge;
    }
    return miss->counted;
}

static int note_pending(struct miss *miss)
{
    const struct pindown_cache *const cache = miss->cache;
    struct pd_live *const live = pd_live(cache);
    uint64_t bits = pd_owner_bits(&live->client.owner) | miss->plan->access;
    if (miss->query->flags & PINDOWN_REQUEST_DEVICE)
        bits |= PD_NODE_DEVICE;
    else if (live->client.uses)
        bits |= PD_NODE_HEARS;
    if (cache->backend.flags & PINDOWN_BACKEND_FORK_MOVES && !(bits & PD_NODE_DEVICE))
        bits |= PD_NODE_FORK_MOVES;

    for (struct pd_shortage shortage = {0};;) {
        pd_lock(&live->lock);
        miss->entry = pd_entry_new(live);
        if (miss->entry) {
            pd_index_insert(&miss->entry->node, miss->plan->span, bits);
            try_to_count(miss);
        }
        shortage.unpins = live->stats.unpins;
        pd_unlock(&live->lock);
        if (miss->entry)
            return 0;
        if (!pd_make_room(miss->cache, &shortage))
            return pindown_fail(-ENOMEM, "no room for more than %u ranges in this process",
                                pd_node_count());
    }
}

static void keep_identity(struct miss *miss, uint64_t identity)
{
    struct pd_live *const live = pd_live(miss->cache);
    pd_lock(&live->lock);
    struct pd_note *const annex = pd_annex_make(live, miss->entry);
    if (annex)
        annex->identity = identity;
    pd_unlock(&live->lock);
    if (!annex)
        refuse_caching(miss, PINDOWN_UNCACHED_UNWATCHABLE);
}

/* Also for most that will not be cached, so that pindown_ref_stale() has an answer. */
static int watch(struct miss *miss)
{
    const struct pd_query *const query = miss->query;
    const struct pd_span pages = pd_pages(miss->plan->span.start, pd_span_len(miss->plan->span));
    const bool device = query->flags & PINDOWN_REQUEST_DEVICE;
    struct pd_cover cover = {PD_NODE_COVERED, query->allocation.id, PINDOWN_UNCACHED_UNWATCHABLE};
    if (query->sync != PD_SYNCED) {
        refuse_caching(miss, query->sync == PD_SYNC_BUSY ? PINDOWN_UNCACHED_RACE
                                                         : PINDOWN_UNCACHED_DISABLED);
        return device ? 0 : pd_check_mapped(pages);
    }
    const struct pd_client *const client = &pd_live(miss->cache)->client;
    const unsigned accepts =
        (query->flags & PINDOWN_REQUEST_SHARED ? PD_ACCEPT_SHARED : 0) |
        (client->monitor == PINDOWN_MONITOR_MANUAL ? PD_ACCEPT_INACCESSIBLE : 0);
    const int error = device ? 0 : pd_cover(client, pages, accepts, &cover);
    if (error)
        return error;
    if (!(cover.bits & PD_NODE_COVERED))
        refuse_caching(miss, cover.why);
    if (device || cover.bits & PD_NODE_VERIFY) {
        keep_identity(miss, cover.identity);
        if (!pd_annex(miss->entry))
            return 0;
    }
    miss->cover = cover.bits;
    /* Before the pin: a release through another mapping finds the entry by this bit alone. */
    if (cover.bits & PD_NODE_ALIASED)
        atomic_fetch_or(&miss->entry->node.state, PD_NODE_ALIASED);
    if (miss->cache->backend.flags & PINDOWN_BACKEND_FORK_HOLES && !device && !miss->plan->in_pool)
        refuse_caching(miss, PINDOWN_UNCACHED_FORK);
    return 0;
}

static int count_against_limits(struct miss *miss)
{
    struct pd_live *const live = pd_live(miss->cache);
    const struct pindown_options *const options = &miss->cache->options;
    for (struct pd_shortage shortage = {0}; !miss->counted;) {
        pd_lock(&live->lock);
        const bool counted = try_to_count(miss);
        const uint64_t regions = live->stats.regions, bytes = live->stats.bytes_pinned;
        pd_unlock(&live->lock);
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

/* A put never looks at limits, so all that is cached has to count as idle. */
static void charge_budget(struct miss *miss)
{
    const size_t budget = miss->cache->budget;
    if (budget == SIZE_MAX || miss->uncached != CACHEABLE ||
        miss->query->flags & PINDOWN_REQUEST_DEVICE)
        return;
    struct pd_shortage shortage = {.unpins = miss->unpins};
    for (size_t used = atomic_load(pd_budget_used()); miss->charge <= budget;) {
        if (used + miss->charge <= budget) {
            if (!atomic_compare_exchange_weak(pd_budget_used(), &used, used + miss->charge))
                continue;
            atomic_fetch_add(&pd_live(miss->cache)->budget_used, miss->charge);
            miss->entry->budgeted = true;
            return;
        }
        shortage.bytes = used + miss->charge - budget;
        if (!pd_make_shared_room(miss->cache, &shortage, true))
            break;
        used = atomic_load(pd_budget_used());
    }
    refuse_caching(miss, PINDOWN_UNCACHED_LOCK_LIMIT);
}

static int pin(struct miss *miss)
{
    struct pindown_cache *const cache = miss->cache;
    const struct pd_query *const query = miss->query;
    const struct pindown_request request = {
        sizeof request, (void *)miss->plan->span.start, pd_span_len(miss->plan->span),
        query->flags & PINDOWN_REQUEST_EXACT ? pd_with_local_write(query->access)
                                             : miss->plan->access,
        query->flags};
    uint64_t give_up_at = 0;
    for (struct pd_shortage shortage = {miss->charge, miss->unpins, 0};;) {
        const unsigned messages = pd_error_serial();
        void *handle = NULL;
        int error = cache->backend.pin(cache->ctx, &request, &handle);
        if (!error) {
            miss->entry->ref.visible.handle = handle;
            return 0;
        }
        error = error < 0 ? error : -error;
        char cause[PD_MESSAGE_SIZE];
        pd_callback_error(error, messages, cause);

        struct pd_live *const live = pd_live(cache);
        pd_lock(&live->lock);
        live->stats.failed_pins++;
        /* Other threads refill the cache, so "nothing left to evict" may never come. */
        if (!give_up_at)
            give_up_at = live->stats.unpins + 2 * live->stats.regions + EVICTIONS_OF_NEWCOMERS;
        const bool hopeless = live->stats.unpins > give_up_at;
        pd_unlock(&live->lock);
        if (error == -ENOMEM && !(query->flags & PINDOWN_REQUEST_DEVICE) &&
            miss->charge > pd_lock_limit())
            return pindown_fail(error,
                                "cannot pin %zu bytes, more than RLIMIT_MEMLOCK (ulimit -l): %s",
                                request.len, cause);
        const bool full = error == -ENOMEM || error == -ENOSPC || error == -EAGAIN;
        if (!full || hopeless || miss->plan->widened ||
            !(error == -ENOMEM ? pd_make_shared_room(cache, &shortage, false)
                               : pd_make_room(cache, &shortage)))
            return pindown_fail(error, "cannot pin %zu bytes at %p%s: %s", request.len,
                                request.addr, full ? ", with nothing left to evict" : "", cause);
    }
}

/* Under the lock. */
static void count_miss(struct pd_live *live, const struct miss *miss)
{
    live->stats.misses++;
    live->stats.pins++;
    live->stats.bytes_registered += miss->charge;
    if (miss->uncached != CACHEABLE)
        live->stats.uncached[miss->uncached]++;
    const size_t credit = atomic_load_explicit(&live->merge_credit, memory_order_relaxed) +
                          PD_CREDIT_PER_BYTE * pd_charge(miss->query->bytes);
    atomic_store_explicit(&live->merge_credit,
                          credit > miss->plan->credit ? credit - miss->plan->credit : 0,
                          memory_order_relaxed);
}

static void publish(struct miss *miss)
{
    struct pd_live *const live = pd_live(miss->cache);
    struct pd_entry *const entry = miss->entry;
    const struct pd_plan *const plan = miss->plan;
    if (miss->uncached == CACHEABLE &&
        atomic_load(&entry->node.state) & (PD_NODE_HEARS | PD_NODE_FORK_MOVES) &&
        pd_flight_overlaps(plan->span))
        refuse_caching(miss, PINDOWN_UNCACHED_RACE);

    pd_lock(&live->lock);
    pd_step(PD_STEP_MISS_CHECKED);
    if (miss->uncached == CACHEABLE && !pd_node_publish(&entry->node, miss->cover | PD_NODE_LIVE))
        refuse_caching(miss, PINDOWN_UNCACHED_RACE);
    const bool cached = miss->uncached == CACHEABLE;
    if (!cached)
        atomic_fetch_or(&entry->node.state, miss->cover);
    pd_entry_move(live, entry, cached ? PD_CLOCK : PD_PARKED);
    for (unsigned i = 0; cached && i < plan->replaced_count; i++)
        pd_entry_retire(plan->replaced[i].entry, plan->replaced[i].state, PD_MERGED);
    count_miss(live, miss);
    pd_unlock(&live->lock);

    if (cached)
        pd_hints_set(miss->cache, miss->query, entry, false);
    if (cached && plan->replaced_count)
        pd_reap(miss->cache, PD_RETRY_NONE);
}

static void abandon(const struct miss *miss)
{
    struct pd_live *const live = pd_live(miss->cache);
    pd_lock(&live->lock);
    if (miss->counted) {
        live->stats.regions--;
        live->stats.bytes_pinned -= miss->charge;
    }
    atomic_fetch_sub(&miss->entry->ref.count, 1);
    const uint32_t due = pd_entry_free(live, miss->entry, 0);
    pd_unlock(&live->lock);
    pd_notify(live, due);
}

static int attempt(struct pindown_cache *cache, const struct pd_query *query,
                   const struct pd_plan *plan, struct pindown_ref **ref)
{
    struct miss miss = {cache, query, plan, .charge = pd_charge(plan->span), .uncached = CACHEABLE};
    if (query->flags & PINDOWN_REQUEST_EXACT)
        refuse_caching(&miss, PINDOWN_UNCACHED_EXACT);
    pd_step(PD_STEP_MISS_PLANNED);
    int error = note_pending(&miss);
    if (error)
        return error;
    pd_step(PD_STEP_MISS_PENDING);
    error = pd_plan_holds(plan) ? watch(&miss) : -ESTALE;
    if (!error) {
        pd_step(PD_STEP_MISS_WATCHED);
        error = count_against_limits(&miss);
    }
    if (!error) {
        charge_budget(&miss);
        /* More than was asked for is worth pinning only if it is kept. */
        error = plan->widened && miss.uncached != CACHEABLE ? -ESTALE : pin(&miss);
    }
    if (error) {
        abandon(&miss);
        return error;
    }
    pd_step(PD_STEP_MISS_PINNED);
    publish(&miss);
    pd_log(&cache->options, PINDOWN_LOG_DEBUG, "miss: pinned %zu bytes at %p, access %#x%s%s",
           pd_span_len(plan->span), (void *)plan->span.start, plan->access,
           miss.uncached == CACHEABLE ? "" : ", not cached: ",
           miss.uncached == CACHEABLE ? "" : pindown_uncached_name(miss.uncached));
    if (miss.uncached != CACHEABLE)
        pd_warn(cache, (unsigned)miss.uncached, query->bytes);
    *ref = &miss.entry->ref.visible;
    return 0;
}

int pd_miss(struct pindown_cache *cache, const struct pd_query *query, struct pindown_ref **ref)
{
    struct pd_plan plan;
    int error = pd_plan_narrow(cache, query, &plan);
    if (error)
        return error;
    const int cancel = pd_hold_cancel();
    if (cache->options.identify)
        pd_sweep_allocations(cache);
    if (query->sync == PD_SYNCED && !(query->flags & PINDOWN_REQUEST_EXACT))
        pd_plan_widen(cache, query, &plan);
    error = attempt(cache, query, &plan, ref);
    if (error && plan.widened) {
        const bool in_pool = plan.in_pool;
        pd_plan_narrow(cache, query, &plan);
        plan.in_pool = in_pool;
        error = attempt(cache, query, &plan, ref);
    }
    if (error)
        pd_log(&cache->options, PINDOWN_LOG_WARN, "%s", pindown_last_error());
    pd_allow_cancel(cancel);
    return error;
}
