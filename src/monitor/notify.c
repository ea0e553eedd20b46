/* SPDX-License-Identifier: MIT */
#include "monitor/notify.h"

#include <errno.h>
#include <sys/mman.h>

struct walk {
    const struct pd_release *release;
    struct pd_match match;
    bool spares_mappings;
};

static PD_WIPED(expects_aliases, atomic_bool);

static void call_back(struct pindown_watch *watch, union pd_state state,
                      const struct pd_release *release)
{
    struct pindown_release report = {.addr = (void *)release->pages.start,
                                     .len = pd_span_len(release->pages),
                                     .cause = release->cause,
                                     .flags = release->flags,
                                     .advice = release->advice};
    /* MADV_REMOVE is the only advice that frees shared pages. */
    if (state.aliased && report.cause == PINDOWN_CAUSE_MADVISE && report.advice != MADV_REMOVE)
        report.flags &= ~(uint32_t)PINDOWN_RELEASE_CERTAIN;
    /*
     * The watch may be on new pages at addresses that an munmap() has freed. The mmap() of those
     * pages has shortened the mark before the watch was added, so the mark is read only now.
     */
    if (release->mark && pd_node_span(&watch->node).start >= pd_marked_end(release->mark))
        report.flags &= ~(uint32_t)PINDOWN_RELEASE_CERTAIN;

    /* Paired with pindown_watch_remove(), which changes the generation and then reads the count. */
    atomic_fetch_add(&watch->callbacks, 1);
    if (pd_node_state(&watch->node).generation == state.generation) {
        const struct pindown_watcher_options *const options = (const void *)watch->watcher;
        const int saved = errno;
        if (options->released)
            options->released(options->ctx, watch->tag, &report);
        errno = saved;
    }
    atomic_fetch_sub(&watch->callbacks, 1);
}

static bool notify_node(void *ctx, struct pd_node *node, union pd_state state, struct pd_span span)
{
    (void)span;
    const struct walk *const walk = ctx;
    if (!pd_matches(state, &walk->match) ||
        (state.kind == PD_KIND_MAPPING && walk->spares_mappings))
        return true;
    pd_node_invalidate(node, state);
    if (state.kind == PD_KIND_WATCH) {
        pd_hold_signals(walk->release->signals);
        call_back((struct pindown_watch *)node, state, walk->release);
    }
    return true;
}

void pd_notify(const struct pd_release *release)
{
    /* Advice replaces pages, but the mapping stays, and stays registered with the userfaultfd. */
    struct walk walk = {release, PD_WHERE(notified, true), release->cause == PINDOWN_CAUSE_MADVISE};
    pd_index_overlaps(release->pages, notify_node, &walk);
}

void pd_notify_mappings(struct pd_span pages)
{
    const struct pd_release release = {.pages = pages};
    struct walk walk = {&release, PD_WHERE(kind, PD_KIND_MAPPING), false};
    pd_index_overlaps(pages, notify_node, &walk);
}

void pd_notify_matching(struct pd_match match)
{
    struct pd_signals signals = {0};
    const struct pd_release release = {
        .pages = pd_pages(0, SIZE_MAX), .advice = -1, .signals = &signals};
    struct walk walk = {&release, match, false};
    pd_index_all(notify_node, &walk);
    pd_allow_signals(&signals);
}

void pd_notify_expect_aliases(void)
{
    atomic_store((atomic_bool *)pd_wiped(&expects_aliases), true);
}

void pd_notify_aliases(void)
{
    if (atomic_load((atomic_bool *)pd_wiped(&expects_aliases)))
        pd_notify_matching(pd_both(PD_WHERE(aliased, true), PD_WHERE(notified, true)));
}
