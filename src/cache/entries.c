/* SPDX-License-Identifier: MIT */
/* Making entries, moving them between the cache's lists, and ending them. */
#include "cache/cache.h"

/* The other places need no list: whoever has the entry there knows of it. */
static bool has_ring(enum pd_place place)
{
    return place == PD_CLOCK || place == PD_LIMBO || place == PD_PARKED || place == PD_FAILED;
}

static void leave_ring(struct pd_live *live, const struct pd_entry *entry)
{
    const uint32_t id = pd_node_id(&entry->node), next = entry->next == id ? 0 : entry->next;
    pd_entry_at(entry->prev)->next = entry->next;
    pd_entry_at(entry->next)->prev = entry->prev;
    if (live->lists[entry->place] == id)
        live->lists[entry->place] = next;
    if (live->sweep == id)
        live->sweep = next;
}

static void join_ring(uint32_t *first, struct pd_entry *entry)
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

void pd_entry_move(struct pd_live *live, struct pd_entry *entry, enum pd_place place)
{
    if (has_ring(entry->place))
        leave_ring(live, entry);
    live->population[entry->place]--;
    entry->place = (uint8_t)place;
    live->population[place]++;
    if (has_ring(place))
        join_ring(&live->lists[place], entry);
}

struct pd_entry *pd_entry_new(struct pd_live *live)
{
    if (!live->free_entries.first)
        pd_caches_take_spares(live);
    struct pd_entry *const entry = (struct pd_entry *)pd_node_take(&live->free_entries);
    if (!entry)
        return NULL;
    atomic_store_explicit(&entry->ref.id, PD_REF_SLOW | PD_REF_COUNTED, memory_order_relaxed);
    atomic_fetch_add(&entry->ref.count, 1);
    atomic_store_explicit(&entry->recent, false, memory_order_relaxed);
    entry->place = PD_PINNING;
    entry->ending = PD_INVALIDATED;
    entry->budgeted = entry->awaited = false;
    live->population[PD_PINNING]++;
    return entry;
}

uint32_t pd_entry_free(struct pd_live *live, struct pd_entry *entry, uint32_t due)
{
    if (entry->budgeted) {
        const size_t charge = pd_charge(pd_node_span(&entry->node));
        atomic_fetch_sub(&live->budget_used, charge);
        atomic_fetch_sub(pd_budget_used(), charge);
    }
    struct pd_note *const annex = pd_annex(entry);
    live->population[entry->place]--;
    pd_index_remove(&entry->node);
    entry->place = PD_FREED;
    if (!entry->awaited)
        pd_node_give(&live->free_entries, &entry->node);
    return annex ? pd_annex_free(live, annex, due) : due;
}

bool pd_entry_retire(struct pd_entry *entry, uint64_t state, enum pd_ending ending)
{
    const bool killed = pd_node_kill(&entry->node, state, 0);
    if (killed)
        entry->ending = (uint8_t)ending;
    return killed;
}

struct pd_note *pd_note_new(struct pd_live *live)
{
    if (!live->free_notes.first)
        pd_caches_take_spares(live);
    struct pd_note *const note = (struct pd_note *)pd_node_take(&live->free_notes);
    if (note)
        note->next = note->value = 0;
    return note;
}

struct pd_note *pd_annex_make(struct pd_live *live, struct pd_entry *entry)
{
    struct pd_note *annex = pd_annex(entry);
    if (!annex && (annex = pd_note_new(live)))
        atomic_store(&entry->ref.id, PD_REF_SLOW | PD_REF_COUNTED | pd_node_id(&annex->node));
    return annex;
}
