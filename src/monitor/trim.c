/* SPDX-License-Identifier: MIT */
/*
 * Unregisters from the userfaultfd the mappings in which no client has a node left. A registration
 * keeps a mapping from merging with its neighbours, and makes releases in it slower.
 */
#include "monitor/mappings.h"
#include "monitor/monitor.h"
#include "monitor/notify.h"
#include "monitor/own_nodes.h"
#include "monitor/userfaultfd/record.h"
#include "monitor/witness/record.h"

/* Before Linux 6.11 a walk reads the maps file from its start, so the walks must be few. */
enum { MOST_WALKS = 8 };

/* The last range grows to contain those for which there is no room. */
struct candidates {
    struct pd_span ranges[MOST_WALKS];
    unsigned count;
};

struct walk {
    uintptr_t end;
    uint32_t pauses; /* the number that had begun before the walk */
};

static bool find_user(void *found, struct pd_node *node, union pd_state state, struct pd_span span)
{
    (void)node, (void)span;
    *(bool *)found = state.owner != PD_OWNER_MONITOR;
    return !*(bool *)found;
}

static bool is_used(struct pd_span pages)
{
    bool used = pd_in_progress_overlaps(pages);
    if (!used)
        pd_index_find(&(struct pd_search){pages, PD_OVERLAPS, PD_FOR_ANY, PD_WHERE(notified, true),
                                          find_user, &used});
    return used;
}

static void add_candidate(void *ctx, const struct pd_node *node)
{
    struct candidates *const candidates = ctx;
    const union pd_state state = pd_node_state(node);
    const struct pd_span span = pd_node_span(node);
    if (state.kind != PD_KIND_UFFD_RANGE || !pd_is_live(state) || is_used(span))
        return;
    struct pd_span *const last = &candidates->ranges[MOST_WALKS - 1];
    if (candidates->count < MOST_WALKS)
        candidates->ranges[candidates->count++] = span;
    else
        *last = pd_span_hull(*last, span);
}

static bool unregister_if_unused(void *ctx, const struct pd_vma *vma)
{
    const struct walk *const walk = ctx;
    /* A pause on another thread splits a mapping, so this may be only a piece of one. */
    uint32_t pauses;
    if (!pd_uffd_none_paused(&pauses) || pauses != walk->pauses)
        return false;
    /* A thread's heap and its reserve must stay registered alike: see register_reserve(). */
    const bool thread_heap =
        vma->span.start % PD_THREAD_HEAP == 0 && pd_uffd_has_byte(vma->span.end);
    if (vma->accessible && !thread_heap && pd_uffd_has_byte(vma->span.start)) {
        pd_mappings_begin_trim();
        if (!is_used(vma->span)) {
            pd_uffd_remove_range(vma->span, NULL);
            pd_notify_mappings(vma->span);
        }
        pd_mappings_end_trim();
    }
    return vma->span.end < walk->end;
}

void pd_monitor_trim(const struct pd_client *client)
{
    pd_witnesses_end_unused();
    struct candidates candidates = {0};
    if (client->uses & PINDOWN_USES_EVENTS)
        pd_own_nodes_all(add_candidate, &candidates);
    for (unsigned i = 0; i < candidates.count; i++) {
        struct walk walk = {.end = candidates.ranges[i].end};
        if (pd_uffd_none_paused(&walk.pauses))
            pd_survey_walk(candidates.ranges[i].start, unregister_if_unused, &walk);
    }
}
