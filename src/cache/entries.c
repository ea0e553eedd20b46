/* SPDX-License-Identifier: MIT */
#include "cache/entries.h"

#include "cache/caches.h"
#include "cache/charge.h"

static bool is_on_device_list(const struct pd_entry *entry)
{
    return entry->stage == PD_CACHED && pd_is_on_device(entry);
}

static uint32_t *list_of(struct pd_contents *contents, const struct pd_entry *entry)
{
    return is_on_device_list(entry) ? &contents->device_list : &contents->lists[entry->stage];
}

static void leave_list(struct pd_contents *contents, const struct pd_entry *entry)
{
    const uint32_t id = pd_node_id(&entry->node), next = entry->next == id ? 0 : entry->next;
    pd_entry_at(entry->prev)->next = entry->next;
    pd_entry_at(entry->next)->prev = entry->prev;
    if (*list_of(contents, entry) == id)
        *list_of(contents, entry) = next;
    if (contents->sweep == id) {
        contents->sweep = next;
        contents->sweep_piece = 0;
    }
}

static void join_list(uint32_t *first, struct pd_entry *entry)
{
    const uint32_t id = pd_node_id(&entry->node);
    if (!*first)
        *first = entry->prev = id;
    struct pd_entry *const head = pd_entry_at(*first);
    entry->next = *first;
    entry->prev = head->prev;
    pd_entry_at(head->prev)->next = id;
    head->prev = id;
}

void pd_entry_move(struct pd_contents *contents, struct pd_entry *entry, enum pd_stage stage)
{
    if (pd_stage_has_list(entry->stage))
        leave_list(contents, entry);
    contents->population[entry->stage]--;
    contents->device_entries -= is_on_device_list(entry);
    entry->stage = (uint8_t)stage;
    contents->population[stage]++;
    contents->device_entries += is_on_device_list(entry);
    if (pd_stage_has_list(stage))
        join_list(list_of(contents, entry), entry);
    if (stage == PD_AWAITING_PUT)
        pd_index_demote(&entry->node);
}

struct pd_entry *pd_entry_new(struct pd_contents *contents, const struct pd_pieces *pieces)
{
    if (!contents->free_entries.first)
        pd_caches_take_spares(contents);
    struct pd_entry *const entry = (struct pd_entry *)pd_node_take(&contents->free_entries);
    if (!entry)
        return NULL;
    atomic_store_explicit(&entry->ref.id, PD_REF_SLOW | PD_REF_COUNTED, memory_order_relaxed);
    if (PD_UNLIKELY(pieces)) {
        struct pd_extension *const extension = pd_extension_make(contents, entry);
        if (!extension) {
            pd_node_give(&contents->free_entries, &entry->node);
            return NULL;
        }
        extension->identity = (uintptr_t)pieces;
        extension->account = pieces->account;
    }
    atomic_fetch_add(&entry->ref.count, 1);
    atomic_store_explicit(&entry->recent, false, memory_order_relaxed);
    entry->stage = PD_PINNING;
    entry->ending = PD_INVALIDATED;
    atomic_store_explicit(&entry->unpinned, false, memory_order_relaxed);
    entry->assumed_small = entry->unqueued = false;
    contents->population[PD_PINNING]++;
    return entry;
}

void pd_entry_free(struct pindown_cache *cache, struct pd_entry *entry, struct pd_waiters *due)
{
    struct pd_contents *const contents = pd_contents(cache);
    pd_refund_entry(cache, entry);
    struct pd_extension *const extension = pd_extension(entry);
    contents->population[entry->stage]--;
    contents->arena_unpins += entry->stage == PD_UNPINNING && pd_is_arena(entry);
    pd_index_remove(&entry->node);
    entry->stage = PD_FREED;
    if (!entry->unqueued)
        pd_node_give(&contents->free_entries, &entry->node);
    if (extension)
        pd_extension_free(contents, extension, due);
}

bool pd_entry_retire(struct pd_entry *entry, union pd_state seen, enum pd_ending ending)
{
    const bool retired = pd_node_retire(&entry->node, seen);
    if (retired)
        entry->ending = ending & 3;
    return retired;
}
