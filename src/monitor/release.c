/* SPDX-License-Identifier: MIT */
#include "monitor/release.h"

#include <errno.h>
#include <sys/mman.h>

#include "monitor/flight.h"

struct walk {
    const struct pd_release *release;
    uint64_t mask, wanted;
};

static void call_back(struct pindown_watch *watch, uint64_t state, const struct pd_release *release)
{
    struct pindown_release told = {.addr = (void *)release->pages.start,
                                   .len = pd_span_len(release->pages),
                                   .cause = release->cause,
                                   .flags = release->flags,
                                   .advice = release->advice};
    /* Shared pages outlive all advice but one. */
    if (state & PD_NODE_ALIASED && told.cause == PINDOWN_CAUSE_MADVISE &&
        told.advice != MADV_REMOVE)
        told.flags &= ~(uint32_t)PINDOWN_RELEASE_CERTAIN;
    /* The watch may be on the new pages. Asked only now, since its mmap came before it. */
    if (release->mark_end && pd_node_span(&watch->node).start >=
                                 (atomic_load(release->mark_end) & ~(uintptr_t)PD_FLIGHT_UNMAPS))
        told.flags &= ~(uint32_t)PINDOWN_RELEASE_CERTAIN;

    /* Paired with pindown_watch_remove(), which changes the generation and then reads the count. */
    atomic_fetch_add(&watch->callbacks, 1);
    if (pd_same_generation(atomic_load(&watch->node.state), state)) {
        const struct pindown_watcher_options *const options = (const void *)watch->watcher;
        const int saved = errno;
        if (options->released)
            options->released(options->ctx, watch->tag, &told);
        errno = saved;
    }
    atomic_fetch_sub(&watch->callbacks, 1);
}

static bool tell(void *ctx, struct pd_node *node, uint64_t state, struct pd_span span)
{
    (void)span;
    const struct walk *const walk = ctx;
    const struct pd_release *const release = walk->release;
    if ((state & walk->mask) != walk->wanted)
        return true;
    pd_node_kill(node, state, PD_NODE_LOST);
    if (state & PD_NODE_WATCH) {
        pd_hold_signals(release->signals);
        call_back((struct pindown_watch *)node, state, release);
    }
    return true;
}

void pd_release(const struct pd_release *release)
{
    /* Advice replaces pages, but leaves the mapping and its watch. */
    const uint64_t spared = release->cause == PINDOWN_CAUSE_MADVISE ? PD_NODE_MAPPING : 0;
    struct walk walk = {release, PD_NODE_HEARS | spared, PD_NODE_HEARS};
    pd_index_overlaps(release->pages, tell, &walk);
}

void pd_release_mappings(struct pd_span pages)
{
    const struct pd_release release = {.pages = pages};
    struct walk walk = {&release, PD_NODE_MAPPING, PD_NODE_MAPPING};
    pd_index_overlaps(pages, tell, &walk);
}

void pd_release_matching(uint64_t mask, uint64_t wanted)
{
    struct pd_signals signals = {0};
    const struct pd_release release = {
        .pages = pd_pages(0, SIZE_MAX), .advice = -1, .signals = &signals};
    struct walk walk = {&release, mask, wanted};
    pd_index_all(tell, &walk);
    pd_allow_signals(&signals);
}
