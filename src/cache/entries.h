/* SPDX-License-Identifier: MIT */
/* Makes entries, moves them from stage to stage, and frees them. Hold the cache's lock. */
#ifndef PD_CACHE_ENTRIES_H
#define PD_CACHE_ENTRIES_H

#include "cache/pieces.h"

/*
 * The entry is PD_PINNING, with one counted reference, and not in the index yet. pieces is NULL for
 * the host's memory. Returns NULL if there is no room.
 */
struct pd_entry *pd_entry_new(struct pd_contents *contents, const struct pd_pieces *pieces);
void pd_entry_move(struct pd_contents *contents, struct pd_entry *entry, enum pd_stage stage);
/* Ends a live entry whose pages are still in place. False if it is no longer as it was seen. */
bool pd_entry_retire(struct pd_entry *entry, union pd_state seen, enum pd_ending ending);
/* Adds to *due the waiters for which this entry was the last. */
void pd_entry_free(struct pindown_cache *cache, struct pd_entry *entry, struct pd_waiters *due);

/* The cached entries, the host's first. These return NULL past the last. */
static inline struct pd_entry *pd_first_cached(const struct pd_contents *contents)
{
    const uint32_t id =
        contents->lists[PD_CACHED] ? contents->lists[PD_CACHED] : contents->device_list;
    return id ? pd_entry_at(id) : NULL;
}

static inline struct pd_entry *pd_next_cached(const struct pd_contents *contents,
                                              const struct pd_entry *entry)
{
    if (entry->next == contents->lists[PD_CACHED])
        return contents->device_list ? pd_entry_at(contents->device_list) : NULL;
    return entry->next == contents->device_list ? NULL : pd_entry_at(entry->next);
}

/* Hold no lock for this one. The state is the entry's, or what its miss has found. */
static inline void pd_entry_end_validation(const struct pd_entry *entry, union pd_state state)
{
    if (PD_UNLIKELY(pd_needs_validator(state)))
        pd_monitor_end_validation(state, pd_identity_of(&entry->node));
    else if (PD_UNLIKELY(state.device))
        free(pd_pieces_of(entry));
}

/* Entries in the other stages need no list: the thread that pins or unpins them keeps track. */
static inline bool pd_stage_has_list(enum pd_stage stage)
{
    return stage == PD_CACHED || stage == PD_AWAITING_SCAN || stage == PD_AWAITING_PUT ||
           stage == PD_UNPIN_FAILED;
}

#endif
