/* SPDX-License-Identifier: MIT */
#include "monitor/notify.h"

#include <errno.h>
#include <sys/mman.h>

#include "monitor/unreaped.h"
#include "monitor/witness/record.h"
#include "os/callbacks.h"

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
        pd_callback_begin();
        if (options->released)
            options->released(options->ctx, watch->tag, &report);
        pd_callback_end();
        errno = saved;
    }
    atomic_fetch_sub(&watch->callbacks, 1);
}

static bool notify_node(void *ctx, struct pd_node *node, union pd_state state, struct pd_span span)
{
    (void)span;
    const struct pd_release *const release = ctx;
    /* Advice replaces pages, but the mapping stays, and stays registered with the userfaultfd. */
    if ((state.kind == PD_KIND_MAPPING || state.kind == PD_KIND_WITNESS) &&
        (release->cause == PINDOWN_CAUSE_MADVISE || release->keeps_mappings))
        return true;
    if (PD_UNLIKELY(state.kind == PD_KIND_WITNESS)) {
        pd_witness_notify(node, state, release->pages,
                          release->flags & PINDOWN_RELEASE_HOOK ? release->signals : NULL);
        return true;
    }
    if (pd_node_invalidate(node, state))
        pd_note_dead(state.owner);
    if (state.kind == PD_KIND_WATCH) {
        pd_hold_signals(release->signals);
        call_back((struct pindown_watch *)node, state, release);
    }
    return true;
}

static void notify(struct pd_span pages, struct pd_match match, const struct pd_release *release)
{
    pd_index_find(&(struct pd_search){pages, PD_OVERLAPS, PD_FOR_RELEASE, match, notify_node,
                                      (void *)release});
}

void pd_notify(const struct pd_release *release)
{
    notify(release->pages, PD_WHERE(notified, true), release);
}

void pd_notify_mappings(struct pd_span pages)
{
    notify(pages, pd_both(PD_WHERE(owner, PD_OWNER_MONITOR), PD_WHERE(kind, PD_KIND_MAPPING)),
           &(struct pd_release){.pages = pages});
}

void pd_notify_matching(struct pd_match match)
{
    struct pd_signals signals = {0};
    struct pd_release release = {.pages = pd_pages(0, SIZE_MAX), .advice = -1, .signals = &signals};
    pd_index_all(match, notify_node, &release);
    pd_allow_signals(&signals);
}
