/* SPDX-License-Identifier: MIT */
#include "cache/freeable.h"

#include "cache/charge.h"
#include "cache/entries.h"

static bool is_idle_user(const struct pd_node *node, const struct pd_huge_page *record)
{
    const struct pd_entry *const entry = (const struct pd_entry *)node;
    const uint32_t id = pd_node_id(&record->node);
    return entry->charged_apart && entry->stage == PD_CACHED && !pd_looks_held(entry) &&
           (pd_extension(entry)->huge_pages[0] == id || pd_extension(entry)->huge_pages[1] == id);
}

static bool count_if_idle(void *record, struct pd_node *node, union pd_state state,
                          struct pd_span span)
{
    (void)state, (void)span;
    ((struct pd_huge_page *)record)->idle_users += is_idle_user(node, record);
    return true;
}

static bool retire_if_idle(void *record, struct pd_node *node, union pd_state state,
                           struct pd_span span)
{
    (void)span;
    if (is_idle_user(node, record))
        pd_entry_retire((struct pd_entry *)node, state, PD_EVICTED);
    return true;
}

static void visit_users(const struct pd_contents *contents, struct pd_huge_page *record,
                        pd_node_visitor *visit)
{
    pd_index_find(&(struct pd_search){record->span, PD_OVERLAPS, PD_FOR_GET, pd_owned_by(contents),
                                      visit, record});
}

/* The huge page at that end of the entry, if it has one whose entries are all idle. */
static struct pd_huge_page *idle_page(const struct pd_contents *contents,
                                      const struct pd_entry *entry, size_t end)
{
    const uint32_t id = entry->charged_apart ? pd_extension(entry)->huge_pages[end] : 0;
    struct pd_huge_page *const record = pd_huge_page_at(id);
    if (id && record->round != contents->freeable_round) {
        record->round = contents->freeable_round;
        record->idle_users = 0;
        visit_users(contents, record, count_if_idle);
    }
    return id && record->idle_users >= record->users ? record : NULL;
}

size_t pd_freeable(const struct pd_contents *contents, const struct pd_entry *entry)
{
    if (!entry->charged_apart)
        return entry->budgeted ? pd_footprint(entry) : 0;
    size_t bytes = pd_extension(entry)->charge;
    for (size_t end = 0; end < PD_ENDS; end++) {
        const struct pd_huge_page *const record = idle_page(contents, entry, end);
        if (record)
            bytes += (pd_span_len(record->span) + record->users - 1) / record->users;
    }
    return bytes;
}

void pd_retire_sharers(const struct pd_contents *contents, const struct pd_entry *entry)
{
    for (size_t end = 0; end < PD_ENDS; end++) {
        struct pd_huge_page *const record = idle_page(contents, entry, end);
        if (record)
            visit_users(contents, record, retire_if_idle);
    }
}
