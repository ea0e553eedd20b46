/* SPDX-License-Identifier: MIT */
/*
 * Each watched range is a node, and its span never changes. To cut a part out, the remainders are
 * added first and the old node is killed afterwards, so that what stays watched is always on
 * record. A walk can still miss both, and is repeated if any node was replaced meanwhile:
 *
 *     walk                               cut
 *     passes the remainders' buckets
 *                                        add the remainders; count; kill the old node
 *     finds the old node dead
 */
#include "monitor/watched.h"

#include "monitor/index.h"
#include "monitor/own_nodes.h"
#include "monitor/userfaultfd.h"
#include "os/huge_pages.h"
#include "os/maps.h"

enum { RANGE_BITS = PD_NODE_WATCHED_RANGE | PD_NODE_EVENTS | PD_NODE_LIVE, MOST_WALKS = 16 };
enum { FORK_PATIENCE = 1000 }; /* rounds of pd_back_off(): about a tenth of a second */

struct walk {
    struct pd_span pages;
    struct pd_signals *signals;
    struct pd_pause *pause;
    bool covered; /* by one range */
};

/* The state is read again to vouch for the span, since a hook acts on that with no second look. */
static bool is_range(const struct pd_node *node, uint64_t state)
{
    return (state & RANGE_BITS) == RANGE_BITS && atomic_load(&node->state) == state;
}

static bool walk_ranges(struct walk walk, pd_node_visitor *visit)
{
    const _Atomic uint32_t *const replaced = &pd_state()->ranges_replaced;
    for (unsigned walks = 0; walks < MOST_WALKS; walks++) {
        const uint32_t before = atomic_load(replaced);
        pd_index_overlaps(walk.pages, visit, &walk);
        if (atomic_load(replaced) == before)
            break;
    }
    return walk.covered;
}

static bool take_span(void *found, struct pd_node *node, uint64_t state, struct pd_span span)
{
    if (!is_range(node, state))
        return true;
    *(struct pd_span *)found = span;
    return false;
}

/* Empty if no one range holds all of the bytes. */
static struct pd_span range_around(struct pd_span bytes)
{
    struct pd_span found = {0, 0};
    pd_index_covers(bytes, take_span, &found);
    return found;
}

bool pd_watched_at(uintptr_t addr)
{
    return range_around((struct pd_span){addr, addr + 1}).end != 0;
}

bool pd_watched_overlaps(struct pd_span pages)
{
    struct pd_span found = {0, 0};
    pd_index_overlaps(pages, take_span, &found);
    return found.end != 0;
}

/* A node, and its state when it was added: it may have been killed and reused since. */
struct added {
    struct pd_node *node;
    uint64_t state;
};

static struct added add_range(struct pd_span span, struct pd_signals *signals)
{
    if (span.start >= span.end)
        return (struct added){NULL, 0};
    pd_hold_signals(signals);
    /* LIVE only once it is linked: a walk of all nodes could kill it, and have it removed, before.
     */
    struct pd_node *const node = pd_own_node_add(span, RANGE_BITS & ~PD_NODE_LIVE);
    return (struct added){node,
                          node ? atomic_fetch_or(&node->state, PD_NODE_LIVE) | PD_NODE_LIVE : 0};
}

static bool absorb(void *ctx, struct pd_node *node, uint64_t state, struct pd_span span)
{
    const struct pd_span *const pages = ctx;
    /* An equal one stays: two threads that add the same range would kill each other's. */
    if (is_range(node, state) && pd_span_covers(*pages, span) && !pd_span_covers(span, *pages)) {
        atomic_fetch_add(&pd_state()->ranges_replaced, 1);
        pd_node_kill(node, state, PD_NODE_LOST);
    }
    return true;
}

void pd_watched_note(struct pd_span pages, struct pd_signals *signals)
{
    const struct pd_span first = range_around((struct pd_span){pages.start, pages.start + 1});
    if (pd_span_covers(first, pages) || !add_range(pages, signals).node || !first.end)
        return;
    /* A heap has grown, or neighbours have merged. */
    pd_index_covers((struct pd_span){pages.start, pages.start + 1}, absorb, &pages);
    pd_index_covers((struct pd_span){pages.end - 1, pages.end}, absorb, &pages);
}

int pd_watched_add(struct pd_span pages, struct pd_signals *signals)
{
    const int error = signals ? pd_userfaultfd_watch_in_hook(pages) : pd_userfaultfd_watch(pages);
    if (!error)
        pd_watched_note(pages, signals);
    return error;
}

void pd_watched_extend(struct pd_span grown, struct pd_signals *signals)
{
    const struct pd_span below = range_around((struct pd_span){grown.start - 1, grown.start});
    if (below.end && pd_userfaultfd_watch_in_hook(grown) == 0)
        pd_watched_note(pd_span_hull(below, grown), signals);
}

static bool forget_overlap(void *ctx, struct pd_node *node, uint64_t state, struct pd_span span)
{
    const struct walk *const walk = ctx;
    if (!is_range(node, state))
        return true;
    const struct added rest[] = {
        add_range((struct pd_span){span.start, walk->pages.start}, walk->signals),
        add_range((struct pd_span){walk->pages.end, span.end}, walk->signals)};
    if (rest[0].node || rest[1].node)
        atomic_fetch_add(&pd_state()->ranges_replaced, 1);
    if (pd_node_kill(node, state, PD_NODE_LOST))
        return true;
    /* Another thread has cut it first. The next walk cuts what that one left. */
    for (size_t i = 0; i < sizeof rest / sizeof *rest; i++)
        if (rest[i].node)
            pd_node_kill(rest[i].node, rest[i].state, PD_NODE_LOST);
    return true;
}

void pd_watched_forget(struct pd_span pages, struct pd_signals *signals)
{
    walk_ranges((struct walk){pages, signals, NULL, false}, forget_overlap);
}

static bool remove_overlap(void *ctx, struct pd_node *node, uint64_t state, struct pd_span span)
{
    struct walk *const walk = ctx;
    if (!is_range(node, state))
        return true;
    walk->covered |= pd_span_covers(span, walk->pages);
    /* -EINVAL means part of a huge page, and then the program's call is refused too. */
    if (pd_userfaultfd_unwatch(pd_span_common(span, walk->pages)) != -EINVAL)
        forget_overlap(ctx, node, state, span);
    return true;
}

bool pd_watched_remove(struct pd_span pages, struct pd_signals *signals)
{
    return walk_ranges((struct walk){pages, signals, NULL, false}, remove_overlap);
}

void pd_watched_mend(struct pd_span pages, struct pd_signals *signals)
{
    /* With no watched neighbour the pages were whole mappings, and nothing is split. */
    if (pages.start < pages.end && (pd_watched_at(pages.start - 1) || pd_watched_at(pages.end)) &&
        !pd_maps_has_hole(pages))
        pd_watched_add(pages, signals);
}

bool pd_watched_none_paused(uint32_t *begun)
{
    const uint32_t ended = atomic_load(&pd_state()->pauses_ended);
    *begun = atomic_load(&pd_state()->pauses_begun);
    return (int32_t)(*begun - ended) <= 0;
}

void pd_watched_before_fork(void)
{
    struct pd_state *const state = pd_state();
    atomic_store(&state->forking, true);
    uint32_t begun;
    for (unsigned round = 0; round < FORK_PATIENCE; round++) {
        if (pd_watched_none_paused(&begun))
            return;
        pd_back_off(round);
    }
    /* A signal handler has jumped out of one. The next fork need not wait for it again. */
    atomic_store(&state->pauses_ended, begun);
}

void pd_watched_after_fork(void)
{
    atomic_store(&pd_state()->forking, false);
}

/* Paired with pd_watched_before_fork(): a pause is waited for, or else sees the fork. */
static bool begin_pause(void)
{
    struct pd_state *const state = pd_state();
    if (atomic_load(&state->forking))
        return false;
    atomic_fetch_add(&state->pauses_begun, 1);
    if (!atomic_load(&state->forking))
        return true;
    atomic_fetch_add(&state->pauses_ended, 1);
    return false;
}

static bool pause_overlap(void *ctx, struct pd_node *node, uint64_t state, struct pd_span span)
{
    const struct walk *const walk = ctx;
    struct pd_pause *const pause = walk->pause;
    const struct pd_span part = pd_span_common(span, walk->pages);
    if (!is_range(node, state))
        return true;
    for (unsigned i = 0; i < pause->count; i++)
        if (pd_span_covers(pause->ranges[i], part))
            return true;
    if (pause->count == sizeof pause->ranges / sizeof *pause->ranges) {
        pause->overflowed = true;
        return remove_overlap(ctx, node, state, span);
    }
    /* The pieces of a mapping of huge pages would never merge again. */
    if (pd_page_size_at(part.start) > pd_page_mask() + 1 || (!pause->count && !begin_pause()))
        return true;
    /* Noted whatever the result: the kernel may have done part of its work. */
    pause->ranges[pause->count++] = part;
    pd_userfaultfd_unwatch(part);
    return true;
}

void pd_watched_pause(struct pd_span pages, struct pd_pause *pause, struct pd_signals *signals)
{
    walk_ranges((struct walk){pages, signals, pause, false}, pause_overlap);
}

bool pd_watched_resume(const struct pd_pause *pause, struct pd_signals *signals)
{
    bool all = !pause->overflowed;
    for (unsigned i = 0; i < pause->count; i++) {
        if (pd_userfaultfd_watch_in_hook(pause->ranges[i]) == 0)
            continue;
        pd_watched_forget(pause->ranges[i], signals);
        all = false;
    }
    if (pause->count)
        atomic_fetch_add(&pd_state()->pauses_ended, 1);
    return all;
}
