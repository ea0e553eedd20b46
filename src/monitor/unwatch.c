/* SPDX-License-Identifier: MIT */
#include "monitor/unwatch.h"

#include "monitor/flight.h"
#include "monitor/own_nodes.h"
#include "monitor/release.h"
#include "monitor/watched.h"
#include "os/maps.h"

/* Before Linux 6.11 each walk reads the mappings from the first, so the last walk takes the rest.
 */
enum { MOST_WALKS = 8 };

struct candidates {
    struct pd_span ranges[MOST_WALKS];
    unsigned count;
};

struct walk {
    uintptr_t end;
    uint32_t pauses; /* that had begun before it */
};

static bool find_user(void *found, struct pd_node *node, uint64_t state, struct pd_span span)
{
    (void)node, (void)span;
    *(bool *)found = pd_state_owner(state) != PD_OWNER_MONITOR && state & PD_NODE_HEARS;
    return !*(bool *)found;
}

static bool is_used(struct pd_span pages)
{
    bool used = pd_flight_overlaps(pages);
    if (!used)
        pd_index_overlaps(pages, find_user, &used);
    return used;
}

static void add_candidate(void *ctx, const struct pd_node *node)
{
    struct candidates *const candidates = ctx;
    const uint64_t state = atomic_load(&node->state);
    const struct pd_span span = pd_node_span(node);
    if (!(state & PD_NODE_WATCHED_RANGE && state & PD_NODE_LIVE) || is_used(span))
        return;
    struct pd_span *const last = &candidates->ranges[MOST_WALKS - 1];
    if (candidates->count < MOST_WALKS)
        candidates->ranges[candidates->count++] = span;
    else
        *last = pd_span_hull(*last, span);
}

static bool unwatch_if_unused(void *ctx, const struct pd_vma *vma)
{
    const struct walk *const walk = ctx;
    struct pd_state *const state = pd_state();
    /* After a discard on another thread, this may be only a piece of a mapping. */
    uint32_t pauses;
    if (!pd_watched_none_paused(&pauses) || pauses != walk->pauses)
        return false;
    /* A thread's heap grows into its reserve, and would fall apart if only one were watched. */
    const bool thread_heap = vma->span.start % PD_THREAD_HEAP == 0 && pd_watched_at(vma->span.end);
    if (vma->accessible && !thread_heap && pd_watched_at(vma->span.start)) {
        pd_lock(&state->mappings);
        atomic_store(&state->unwatching, true);
        if (!is_used(vma->span)) {
            pd_watched_remove(vma->span, NULL);
            pd_release_mappings(vma->span);
        }
        atomic_store(&state->unwatching, false);
        pd_unlock(&state->mappings);
    }
    return vma->span.end < walk->end;
}

void pd_unwatch_unused(const struct pd_client *client)
{
    struct candidates candidates = {0};
    if (client->uses & PINDOWN_USES_EVENTS)
        pd_own_nodes_all(add_candidate, &candidates);
    for (unsigned i = 0; i < candidates.count; i++) {
        struct walk walk = {.end = candidates.ranges[i].end};
        if (pd_watched_none_paused(&walk.pauses))
            pd_maps_walk(pd_maps_fd(), candidates.ranges[i].start, unwatch_if_unused, &walk);
    }
}
