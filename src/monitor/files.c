/* SPDX-License-Identifier: MIT */
#include "monitor/files.h"

#include "monitor/notify.h"

enum { BUCKETS = 1021 };

/* Its start is stored inverted, so that both bounds only rise. */
struct hull {
    _Atomic uintptr_t not_start, end;
};

/* Of the mappings that have been noted: all of them, and by the number of their file. */
struct hulls {
    struct hull all, by_inode[BUCKETS];
};
static PD_WIPED(the_hulls, struct hulls);

static struct hulls *hulls(void)
{
    return pd_wiped(&the_hulls);
}

static void raise_to(_Atomic uintptr_t *bound, uintptr_t value)
{
    uintptr_t seen = atomic_load(bound);
    while (seen < value && !atomic_compare_exchange_weak(bound, &seen, value))
        continue;
}

static void widen(struct hull *hull, struct pd_span span)
{
    raise_to(&hull->not_start, ~span.start);
    raise_to(&hull->end, span.end);
}

static struct pd_span span_of(const struct hull *hull)
{
    const uintptr_t end = atomic_load(&hull->end);
    return (struct pd_span){end ? ~atomic_load(&hull->not_start) : 0, end};
}

void pd_files_note(const struct pd_vma *vma)
{
    widen(&hulls()->all, vma->span);
    widen(&hulls()->by_inode[vma->inode % BUCKETS], vma->span);
}

bool pd_files_any(void)
{
    return span_of(&hulls()->all).end;
}

bool pd_files_may_have(uint64_t inode)
{
    return span_of(&hulls()->by_inode[inode % BUCKETS]).end;
}

static void notify(struct pd_span pages, struct pd_signals *signals)
{
    pd_notify(&(struct pd_release){
        .pages = pages, .advice = -1, .signals = signals, .keeps_mappings = true});
}

struct walk {
    const struct pd_file_range *range;
    struct pd_span done; /* the caller has notified the nodes there */
    struct pd_span rest;
    struct pd_signals *signals;
};

static bool notify_if_of_file(void *ctx, const struct pd_vma *vma)
{
    struct walk *const walk = ctx;
    /* The text form can skip a mapping that is just changing. A true gap has no node. */
    if (vma->line && vma->span.start > walk->rest.start)
        notify(pd_span_common(walk->rest, (struct pd_span){0, vma->span.start}), walk->signals);
    walk->rest.start = vma->span.end;
    const struct pd_file_range *const range = walk->range;
    const struct pd_span shown = {vma->offset, vma->offset + pd_span_len(vma->span)};
    const struct pd_span released = {range->start, range->end};
    if (vma->kind != PD_VMA_ANONYMOUS && vma->inode == range->inode &&
        (range->on_any_device || (vma->major == range->major && vma->minor == range->minor)) &&
        pd_span_overlaps(shown, released)) {
        const struct pd_span lost = pd_span_common(shown, released);
        const struct pd_span pages =
            pd_pages(vma->span.start + (lost.start - shown.start), pd_span_len(lost));
        if (!pd_span_covers(walk->done, pages))
            notify(pages, walk->signals);
    }
    return walk->rest.start < walk->rest.end;
}

/* If the mappings cannot be read, every node in the hull may be of the file. */
static void notify_file(const struct pd_file_range *range, struct pd_span done,
                        struct pd_signals *signals)
{
    const struct pd_span hull = span_of(&hulls()->by_inode[range->inode % BUCKETS]);
    if (hull.end && pd_index_has(hull) &&
        pd_maps_walk(-1, hull.start, notify_if_of_file,
                     &(struct walk){range, done, hull, signals}) != 0)
        notify(hull, signals);
}

void pd_notify_file(const struct pd_file_range *range, struct pd_signals *signals)
{
    notify_file(range, (struct pd_span){0, 0}, signals);
}

void pd_notify_aliases(struct pd_span pages, struct pd_signals *signals)
{
    const struct pd_span all = span_of(&hulls()->all);
    for (struct pd_span rest = pages; all.end && rest.start < rest.end;) {
        struct pd_vma vma = {0};
        if (pd_maps_walk(-1, rest.start, pd_take_first_vma, &vma) != 0) {
            notify(all, signals);
            return;
        }
        if (!pd_span_overlaps(vma.span, rest))
            return;
        const struct pd_span part = pd_span_common(vma.span, rest);
        const uint64_t start = vma.offset + (part.start - vma.span.start);
        if (vma.kind & (PD_VMA_SHARED | PD_VMA_SYSV))
            notify_file(&(struct pd_file_range){vma.major, vma.minor, false, vma.inode, start,
                                                start + pd_span_len(part)},
                        pages, signals);
        rest.start = vma.span.end;
    }
}
