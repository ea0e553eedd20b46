/* SPDX-License-Identifier: MIT */
/*
 * Each registered range is a node, whose span never changes. To cut a part out, the remainders are
 * added first and the old node is invalidated afterwards, so that what stays registered is always
 * on record. A walk can still miss both, so it is repeated if any node was replaced meanwhile:
 *
 *     walk                               cut
 *     passes the remainders' buckets
 *                                        add the remainders; count; invalidate the old node
 *     finds the old node dead
 */
#include "monitor/userfaultfd/record.h"

#include "monitor/own_nodes.h"
#include "monitor/userfaultfd/descriptor.h"
#include "os/huge_pages.h"
#include "os/lock.h"
#include "os/maps.h"

enum { MOST_WALKS = 16 };
enum { FORK_PATIENCE = 1000 }; /* rounds of pd_back_off(): about a tenth of a second */

struct record {
    _Atomic uint32_t replaced; /* the number of nodes that others have taken the place of */
    _Atomic uint32_t pauses_begun, pauses_ended;
    _Atomic bool forking;
};
static PD_WIPED(the_record, struct record);

struct walk {
    struct pd_span pages;
    struct pd_signals *signals;
    struct pd_pause *pause;
    bool in_one_range; /* one range holds all of the pages */
};

static struct record *record(void)
{
    return pd_wiped(&the_record);
}

/* A hook acts on the span at once, so the state is read again to show that the span is its own. */
static bool is_range(const struct pd_node *node, union pd_state state)
{
    const struct pd_match range =
        pd_both(PD_WHERE(kind, PD_KIND_UFFD_RANGE), PD_WHERE(life, PD_LIVE));
    return pd_matches(state, &range) && pd_node_is_unchanged(node, state);
}

static bool walk_ranges(struct walk walk, pd_node_visitor *visit)
{
    const _Atomic uint32_t *const replaced = &record()->replaced;
    for (unsigned walks = 0; walks < MOST_WALKS; walks++) {
        const uint32_t before = atomic_load(replaced);
        pd_own_nodes_find(PD_KIND_UFFD_RANGE, PD_OVERLAPS, walk.pages, visit, &walk);
        if (atomic_load(replaced) == before)
            break;
    }
    return walk.in_one_range;
}

static bool take_span(void *found, struct pd_node *node, union pd_state state, struct pd_span span)
{
    if (!is_range(node, state))
        return true;
    *(struct pd_span *)found = span;
    return false;
}

/* The range that holds all of the bytes, or an empty one. */
static struct pd_span range_around(struct pd_span bytes)
{
    struct pd_span found = {0, 0};
    pd_own_nodes_find(PD_KIND_UFFD_RANGE, PD_COVERS, bytes, take_span, &found);
    return found;
}

bool pd_uffd_has_byte(uintptr_t addr)
{
    return range_around((struct pd_span){addr, addr + 1}).end != 0;
}

bool pd_uffd_overlaps(struct pd_span pages)
{
    struct pd_span found = {0, 0};
    pd_own_nodes_find(PD_KIND_UFFD_RANGE, PD_OVERLAPS, pages, take_span, &found);
    return found.end != 0;
}

/* A node, and its state when it was added: it may have been invalidated and reused since. */
struct added {
    struct pd_node *node;
    union pd_state state;
};

static struct added add_range(struct pd_span span, struct pd_signals *signals)
{
    if (span.start >= span.end)
        return (struct added){0};
    pd_hold_signals(signals);
    struct pd_node *const node =
        pd_own_node_add(span, (union pd_state){.kind = PD_KIND_UFFD_RANGE, .in_uffd = true});
    return node ? (struct added){node, pd_node_make_live(node)} : (struct added){0};
}

static bool absorb(void *ctx, struct pd_node *node, union pd_state state, struct pd_span span)
{
    const struct pd_span *const pages = ctx;
    /* An equal range stays, or two threads that add the same one would each end the other's. */
    if (is_range(node, state) && pd_span_covers(*pages, span) && !pd_span_covers(span, *pages)) {
        atomic_fetch_add(&record()->replaced, 1);
        pd_node_invalidate(node, state);
    }
    return true;
}

void pd_uffd_note_range(struct pd_span pages, struct pd_signals *signals)
{
    const struct pd_span first = range_around((struct pd_span){pages.start, pages.start + 1});
    if (pd_span_covers(first, pages) || !add_range(pages, signals).node || !first.end)
        return;
    /* The new range contains older ones if a heap has grown, or neighbours have merged. */
    pd_own_nodes_find(PD_KIND_UFFD_RANGE, PD_COVERS, (struct pd_span){pages.start, pages.start + 1},
                      absorb, &pages);
    pd_own_nodes_find(PD_KIND_UFFD_RANGE, PD_COVERS, (struct pd_span){pages.end - 1, pages.end},
                      absorb, &pages);
}

int pd_uffd_add_range(struct pd_span pages, struct pd_signals *signals)
{
    if (!signals && pd_mutated(PD_MUTATION_NO_UFFD))
        return 0;
    const int error = signals ? pd_uffd_register_in_hook(pages) : pd_uffd_register(pages);
    if (!error)
        pd_uffd_note_range(pages, signals);
    return error;
}

void pd_uffd_extend_range(struct pd_span grown, struct pd_signals *signals)
{
    const struct pd_span below = range_around((struct pd_span){grown.start - 1, grown.start});
    if (below.end && pd_uffd_register_in_hook(grown) == 0)
        pd_uffd_note_range(pd_span_hull(below, grown), signals);
}

static bool forget_overlap(void *ctx, struct pd_node *node, union pd_state state,
                           struct pd_span span)
{
    const struct walk *const walk = ctx;
    if (!is_range(node, state))
        return true;
    const struct added rest[] = {
        add_range((struct pd_span){span.start, walk->pages.start}, walk->signals),
        add_range((struct pd_span){walk->pages.end, span.end}, walk->signals)};
    if (rest[0].node || rest[1].node)
        atomic_fetch_add(&record()->replaced, 1);
    if (pd_node_invalidate(node, state))
        return true;
    /* Another thread has cut the range first. The next walk cuts its remainders instead. */
    for (size_t i = 0; i < sizeof rest / sizeof *rest; i++)
        if (rest[i].node)
            pd_node_invalidate(rest[i].node, rest[i].state);
    return true;
}

void pd_uffd_forget_range(struct pd_span pages, struct pd_signals *signals)
{
    walk_ranges((struct walk){pages, signals, NULL, false}, forget_overlap);
}

static bool remove_overlap(void *ctx, struct pd_node *node, union pd_state state,
                           struct pd_span span)
{
    struct walk *const walk = ctx;
    if (!is_range(node, state))
        return true;
    walk->in_one_range |= pd_span_covers(span, walk->pages);
    /* -EINVAL means a part of a huge page, for which the program's call will be refused too. */
    if (pd_uffd_unregister(pd_span_common(span, walk->pages)) != -EINVAL)
        forget_overlap(ctx, node, state, span);
    return true;
}

bool pd_uffd_remove_range(struct pd_span pages, struct pd_signals *signals)
{
    return walk_ranges((struct walk){pages, signals, NULL, false}, remove_overlap);
}

void pd_uffd_restore_range(struct pd_span pages, struct pd_signals *signals)
{
    /* With no registered neighbour the pages were whole mappings, and nothing is split. */
    if (pages.start < pages.end &&
        (pd_uffd_has_byte(pages.start - 1) || pd_uffd_has_byte(pages.end)) &&
        !pd_maps_has_hole(pages))
        pd_uffd_add_range(pages, signals);
}

bool pd_uffd_none_paused(uint32_t *begun)
{
    const uint32_t ended = atomic_load(&record()->pauses_ended);
    *begun = atomic_load(&record()->pauses_begun);
    return (int32_t)(*begun - ended) <= 0;
}

void pd_uffd_before_fork(void)
{
    atomic_store(&record()->forking, true);
    uint32_t begun;
    for (unsigned round = 0; round < FORK_PATIENCE; round++) {
        if (pd_uffd_none_paused(&begun))
            return;
        pd_back_off(round);
    }
    /* A signal handler has jumped out of a pause. The next fork need not wait for it again. */
    atomic_store(&record()->pauses_ended, begun);
}

void pd_uffd_after_fork(void)
{
    atomic_store(&record()->forking, false);
}

/* Paired with pd_uffd_before_fork(): the fork waits for the pause, or the pause sees the fork. */
static bool begin_pause(void)
{
    if (atomic_load(&record()->forking))
        return false;
    atomic_fetch_add(&record()->pauses_begun, 1);
    if (!atomic_load(&record()->forking))
        return true;
    atomic_fetch_add(&record()->pauses_ended, 1);
    return false;
}

static bool pause_overlap(void *ctx, struct pd_node *node, union pd_state state,
                          struct pd_span span)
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
    /* It is resumed even after a failure, since the kernel may have done part of its work. */
    pause->ranges[pause->count++] = part;
    pd_uffd_unregister(part);
    return true;
}

void pd_uffd_pause(struct pd_span pages, struct pd_pause *pause, struct pd_signals *signals)
{
    walk_ranges((struct walk){pages, signals, pause, false}, pause_overlap);
}

bool pd_uffd_resume(const struct pd_pause *pause, struct pd_signals *signals)
{
    bool all = !pause->overflowed;
    for (unsigned i = 0; i < pause->count; i++) {
        if (pd_uffd_register_in_hook(pause->ranges[i]) == 0)
            continue;
        pd_uffd_forget_range(pause->ranges[i], signals);
        all = false;
    }
    if (pause->count)
        atomic_fetch_add(&record()->pauses_ended, 1);
    return all;
}

#ifdef PINDOWN_TEST_POINTS
static void check_range(void *broken, const struct pd_node *node)
{
    const struct pd_span span = pd_node_span(node);
    if (is_range(node, pd_node_state(node)) && (span.start | span.end) & pd_page_mask())
        *(bool *)broken = true;
}

const char *pd_uffd_record_check(void)
{
    bool partial_page = false;
    pd_own_nodes_all(check_range, &partial_page);
    PD_INVARIANT(!partial_page, "a range of the userfaultfd is whole pages");
    uint32_t begun;
    PD_INVARIANT(pd_uffd_none_paused(&begun) && !record()->forking,
                 "at rest, no range of the userfaultfd is paused");
    return NULL;
}
#endif
