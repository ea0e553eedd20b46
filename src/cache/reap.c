/* SPDX-License-Identifier: MIT */
/* A reap chooses its entries under the cache's lock, and unpins them after it has unlocked. */
#include "cache/reap.h"

#include "cache/budget.h"
#include "cache/caches.h"
#include "cache/charge.h"
#include "cache/entries.h"
#include "cache/handles.h"
#include "cache/limits.h"
#include "cache/log.h"
#include "cache/scan.h"
#include "cache/show.h"
#include "cache/threads.h"
#include "os/callbacks.h"
#include "os/error.h"

/* Entries that are PD_UNPINNING, linked through "next". */
struct batch {
    uint32_t first;
};

static _Thread_local unsigned unpin_depth PD_FAST_TLS;

bool pd_inside_unpin(void)
{
    return unpin_depth > 0;
}

static void push(struct batch *batch, struct pd_entry *entry)
{
    entry->next = batch->first;
    batch->first = pd_node_id(&entry->node);
}

static struct pd_entry *pop(struct batch *batch)
{
    if (!batch->first)
        return NULL;
    struct pd_entry *const entry = pd_entry_at(batch->first);
    batch->first = entry->next;
    return entry;
}

static void await_scan(struct pd_contents *contents, struct pd_entry *entry)
{
    contents->endings[entry->ending]++;
    pd_entry_move(contents, entry, PD_AWAITING_SCAN);
}

/* Empties the queue of dead entries. Returns false if it was empty already. */
static bool take_dead(struct pd_contents *contents, struct batch *batch)
{
    if (!pd_has_dead(contents))
        return false;
    for (uint32_t id = atomic_exchange(&contents->client.owner.dead, 0); id;) {
        struct pd_entry *const entry = pd_entry_at(id);
        id = entry->node.link;
        if (!entry->unqueued) {
            if (entry->stage == PD_UNPINNING)
                push(batch, entry); /* from pd_unlock_and_reap_quietly() */
            else
                await_scan(contents, entry);
            continue;
        }
        entry->unqueued = false;
        contents->unqueued--;
        if (entry->stage == PD_FREED)
            pd_node_give(&contents->free_entries, &entry->node);
    }
    pd_test_point(PD_AT_REAP_DEAD);
    return true;
}

static void take_unqueued(struct pd_contents *contents)
{
    for (struct pd_entry *entry, *next = pd_first_cached(contents); (entry = next);) {
        next = pd_next_cached(contents, entry);
        if (pd_entry_is_live(entry))
            continue;
        entry->unqueued = true;
        contents->unqueued++;
        await_scan(contents, entry);
    }
}

static void claim(struct pd_contents *contents, struct pd_entry *entry, struct batch *batch)
{
    pd_entry_move(contents, entry, PD_UNPINNING);
    push(batch, entry);
}

/* Claims those of the entries that await a scan which, by the scans so far, nobody holds. */
static void claim_idle(struct pd_contents *contents, struct batch *batch)
{
    uint32_t id = contents->lists[PD_AWAITING_SCAN];
    for (size_t left = contents->population[PD_AWAITING_SCAN]; left; left--) {
        struct pd_entry *const entry = pd_entry_at(id);
        id = entry->next;
        if (pd_in_slots(entry))
            continue;
        if (atomic_load(&entry->ref.count))
            pd_entry_move(contents, entry, PD_AWAITING_PUT);
        else
            claim(contents, entry, batch);
    }
}

static void scan_and_claim(struct pd_contents *contents, struct batch *batch)
{
    pd_scan_gets();
    claim_idle(contents, batch);
    if (!contents->population[PD_AWAITING_SCAN] || pd_mutated(PD_MUTATION_NO_PUT_SCAN))
        return;
    pd_scan_puts();
    claim_idle(contents, batch);
}

/* A dead entry needs only one barrier, since after that no get can come to hold it. */
static void resolve_dead(struct pd_contents *contents, struct batch *batch)
{
    if (pd_threads_alone())
        scan_and_claim(contents, batch);
    if (!contents->population[PD_AWAITING_SCAN])
        return;
    /* Needed even when alone: a thread that only puts has no record, and may have seen it live. */
    pd_threads_barrier();
    scan_and_claim(contents, batch);
    /* The put of each slot that is still counted will see the entry dead, and reap it. */
    while (contents->lists[PD_AWAITING_SCAN])
        pd_entry_move(contents, pd_entry_at(contents->lists[PD_AWAITING_SCAN]), PD_AWAITING_PUT);
}

static void claim_failed(struct pd_contents *contents, enum pd_retry retry, struct batch *batch)
{
    size_t count = retry == PD_RETRY_ALL ? SIZE_MAX : retry == PD_RETRY_ONE;
    for (; count && contents->lists[PD_UNPIN_FAILED]; count--)
        claim(contents, pd_entry_at(contents->lists[PD_UNPIN_FAILED]), batch);
}

static int call_unpin(const struct pindown_cache *cache, const struct pd_entry *entry)
{
    void *const handle = entry->ref.visible.handle;
    const struct pd_reading reading = pd_meter_begin(pd_node_span(&entry->node), false);
    pd_callback_begin();
    const int error = cache->domain_count > 1 ? pd_handles_unpin(cache, handle)
                                              : cache->domains->unpin(cache->domains->ctx, handle);
    pd_callback_end();
    pd_meter_end(&reading);
    return error > 0 ? -error : error;
}

static int unpin(const struct pindown_cache *cache, const struct pd_entry *entry, bool report)
{
    const unsigned messages = pd_error_serial();
    unpin_depth++;
    const int error = call_unpin(cache, entry);
    if (error) {
        char cause[PD_MESSAGE_SIZE];
        pd_callback_error(error, messages, cause);
        const struct pd_span span = pd_node_span(&entry->node);
        pd_log(&cache->options, PINDOWN_LOG_WARN, "cannot unpin %zu bytes at %p, for now: %s",
               pd_span_len(span), (void *)span.start, cause);
        if (report)
            pindown_fail(error, "cannot unpin %zu bytes at %p: %s", pd_span_len(span),
                         (void *)span.start, cause);
    }
    unpin_depth--;
    return error;
}

static int unpin_batch(struct pindown_cache *cache, struct batch batch)
{
    if (!batch.first)
        return 0;
    pd_test_point(PD_AT_REAP_IDLE);
    const int cancel = pd_hold_cancel();
    struct batch done = {0}, failed = {0};
    int first_error = 0;
    for (struct pd_entry *entry; (entry = pop(&batch));) {
        const int error = atomic_load(&entry->unpinned) ? 0 : unpin(cache, entry, !first_error);
        if (!error)
            pd_entry_end_validation(entry, pd_node_state(&entry->node));
        push(error ? &failed : &done, entry);
        first_error = first_error ? first_error : error;
    }

    struct pd_contents *const contents = pd_contents(cache);
    struct pd_waiters due = {0};
    pd_lock(&contents->lock);
    const uint64_t unpins = contents->stats.unpins;
    for (struct pd_entry *entry; (entry = pop(&failed));) {
        contents->stats.failed_unpins++;
        pd_entry_move(contents, entry, PD_UNPIN_FAILED);
    }
    for (struct pd_entry *entry; (entry = pop(&done));) {
        contents->stats.unpins++;
        pd_count_region(contents, pd_entry_account(entry), pd_charge(pd_node_span(&entry->node)),
                        -1);
        pd_entry_free(cache, entry, &due);
    }
    atomic_fetch_add(pd_all_unpins(), contents->stats.unpins - unpins);
    pd_show_counts(cache);
    pd_unlock(&contents->lock);
    if (pd_has_user_limit(cache))
        pd_budget_give_back(false);
    pd_waiters_call(contents, due);
    pd_allow_cancel(cancel);
    return first_error;
}

/* Unlocks the cache. */
static int finish_reap(struct pindown_cache *cache, struct batch batch, enum pd_retry retry)
{
    struct pd_contents *const contents = pd_contents(cache);
    if (take_dead(contents, &batch))
        resolve_dead(contents, &batch);
    claim_failed(contents, retry, &batch);
    pd_unlock(&contents->lock);
    return unpin_batch(cache, batch);
}

int pd_reap(struct pindown_cache *cache, enum pd_retry retry)
{
    pd_lock(&pd_contents(cache)->lock);
    return finish_reap(cache, (struct batch){0}, retry);
}

int pd_reap_unqueued(struct pindown_cache *cache)
{
    struct pd_contents *const contents = pd_contents(cache);
    struct batch batch = {0};
    pd_lock(&contents->lock);
    take_dead(contents, &batch);
    take_unqueued(contents);
    if (contents->population[PD_AWAITING_SCAN])
        resolve_dead(contents, &batch);
    pd_unlock(&contents->lock);
    return unpin_batch(cache, batch);
}

void pd_reap_missed_puts(struct pindown_cache *cache)
{
    struct pd_contents *const contents = pd_contents(cache);
    struct batch batch = {0};
    if (!pd_monitor_demands_fences())
        return;
    pd_lock(&contents->lock);
    pd_scan_gets();
    pd_scan_puts();
    uint32_t id = contents->lists[PD_AWAITING_PUT];
    for (size_t left = contents->population[PD_AWAITING_PUT]; left; left--) {
        struct pd_entry *const entry = pd_entry_at(id);
        id = entry->next;
        if (!pd_looks_held(entry))
            claim(contents, entry, &batch);
    }
    pd_unlock(&contents->lock);
    unpin_batch(cache, batch);
}

void pd_unlock_and_reap_quietly(struct pindown_cache *cache)
{
    struct pd_contents *const contents = pd_contents(cache);
    struct pd_owner *const owner = &contents->client.owner;
    struct batch batch = {0};
    uint32_t id = atomic_exchange(&owner->dead, 0);
    if (id)
        pd_threads_barrier();
    for (const bool scanned = id && pd_scan_try_all(); id;) {
        struct pd_entry *const entry = pd_entry_at(id);
        id = entry->node.link;
        if (!scanned || entry->unqueued || entry->stage != PD_CACHED || pd_looks_held(entry)) {
            pd_owner_push(owner, &entry->node);
            continue;
        }
        contents->endings[entry->ending]++;
        pd_refund_entry(cache, entry);
        claim(contents, entry, &batch);
    }
    pd_unlock(&contents->lock);

    unpin_depth++;
    for (struct pd_entry *entry; (entry = pop(&batch));) {
        atomic_store(&entry->unpinned, call_unpin(cache, entry) == 0);
        pd_owner_push(owner, &entry->node);
    }
    unpin_depth--;
    if (pd_has_dead(contents) && pd_try_lock_briefly(&contents->lock)) {
        pd_show_counts(cache);
        pd_unlock(&contents->lock);
    }
}

static void reap_for_put(struct pd_entry *entry, bool uncached)
{
    /* Once the reference is gone, another thread may be closing the cache. */
    const uint32_t owner = pd_node_state(&entry->node).owner;
    struct pindown_cache *const cache = pd_caches_enter(owner);
    if (!cache)
        return;
    struct pd_contents *const contents = pd_contents(cache);
    struct batch batch = {0};
    pd_lock(&contents->lock);
    /*
     * A late get may seem to hold an uncached entry, having mistaken it for an earlier one in the
     * same node. Any other entry may, since the put, have been reused by any cache, or be held
     * again.
     */
    if (uncached)
        atomic_fetch_sub(&entry->ref.count, 1);
    if (uncached || (pd_owns(contents, pd_node_state(&entry->node)) &&
                     entry->stage == PD_AWAITING_PUT && !pd_looks_held(entry)))
        claim(contents, entry, &batch);
    finish_reap(cache, batch, PD_RETRY_ONE);
    pd_caches_leave(owner);
}

void pd_reap_uncached(struct pd_entry *entry)
{
    reap_for_put(entry, true);
}

void pd_reap_after_put(struct pd_entry *entry)
{
    reap_for_put(entry, false);
}

void pd_reap_after_slot_put(struct pd_ref *slot, struct pd_entry *entry)
{
    /*
     * The entry is all zeros if a signal handler has forked during the get or put, and this is the
     * child. The slot then belongs to no ring, so it must not look free to the next get.
     */
    if (!pd_node_span(&entry->node).end) {
        atomic_store(&slot->id, 0);
        return;
    }
    pd_scan_slot(slot);
    pd_reap_after_put(entry);
}
