/* SPDX-License-Identifier: MIT */
#include "monitor/mappings.h"

#include "monitor/monitor.h"
#include "monitor/own_nodes.h"
#include "monitor/userfaultfd/record.h"
#include "os/lock.h"

struct trim {
    struct pd_lock lock;
    _Atomic bool running; /* written under the lock */
};
static PD_WIPED(the_trim, struct trim);

/* The mapping of this thread's last miss, which spares the next miss there a search. */
static _Thread_local uint32_t last_found PD_FAST_TLS;

void pd_mappings_begin_trim(void)
{
    struct trim *const trim = pd_wiped(&the_trim);
    pd_lock(&trim->lock);
    atomic_store(&trim->running, true);
}

void pd_mappings_end_trim(void)
{
    struct trim *const trim = pd_wiped(&the_trim);
    atomic_store(&trim->running, false);
    pd_unlock(&trim->lock);
}

static void wait_for_trim(void)
{
    struct trim *const trim = pd_wiped(&the_trim);
    if (PD_UNLIKELY(atomic_load(&trim->running))) {
        pd_lock(&trim->lock);
        pd_unlock(&trim->lock);
    }
}

static bool is_known_mapping(union pd_state state)
{
    const struct pd_match known = pd_both(PD_WHERE(kind, PD_KIND_MAPPING), PD_WHERE(life, PD_LIVE));
    return pd_matches(state, &known);
}

static bool take_state(void *found, struct pd_node *node, union pd_state state, struct pd_span span)
{
    if (!is_known_mapping(state) || !pd_node_is_unchanged(node, state))
        return true;
    *(struct pd_known *)found = (struct pd_known){state, span};
    last_found = pd_node_id(node);
    return false;
}

struct pd_known pd_mappings_find(struct pd_span pages)
{
    /* An event that is being applied may end the mapping, and have missed the caller's node. */
    pd_monitor_flush_events();
    wait_for_trim();
    struct pd_known found = {0};
    struct pd_node *const last = pd_node_at(last_found);
    const union pd_state state = pd_node_state(last);
    const struct pd_span span = pd_node_span(last);
    if (!pd_span_covers(span, pages) || take_state(&found, last, state, span))
        pd_own_nodes_find(PD_KIND_MAPPING, PD_COVERS, pages, take_state, &found);
    return found;
}

/* A mapping that has grown replaces what was known of its first part. */
static bool supersede(void *ctx, struct pd_node *node, union pd_state state, struct pd_span span)
{
    (void)ctx, (void)span;
    pd_node_retire(node, state);
    return true;
}

static bool remember(struct pd_node *node, struct pd_span whole, union pd_state found)
{
    if (pd_in_progress_overlaps(whole))
        return false;
    /* Heaps grow up and stacks grow down. */
    pd_own_nodes_find(PD_KIND_MAPPING, PD_COVERS, (struct pd_span){whole.start, whole.start + 1},
                      supersede, NULL);
    pd_own_nodes_find(PD_KIND_MAPPING, PD_COVERS, (struct pd_span){whole.end - 1, whole.end},
                      supersede, NULL);
    return pd_node_publish(node, found, PD_LIVE);
}

/*
 * Between the first survey and the registration, another thread could change the mapping unseen.
 * But the kernel registers a mapping as a whole or not at all. So if one mapping still reaches as
 * far as before, all of it is registered.
 */
static bool is_unchanged(const struct pd_survey *first)
{
    struct pd_survey second;
    return pd_survey_take(first->asked, &second) && second.count == 1 && !second.inaccessible &&
           second.kinds == first->kinds && pd_span_covers(second.whole, first->whole);
}

static bool register_if_reserve(void *heap_end, const struct pd_vma *vma)
{
    if (vma->span.start == *(const uintptr_t *)heap_end && vma->kind == PD_VMA_ANONYMOUS &&
        !vma->accessible && pd_span_len(vma->span) < PD_THREAD_HEAP)
        pd_uffd_add_range(vma->span, NULL);
    return false;
}

/*
 * glibc grows a thread's heap by mprotect() into an inaccessible reserve above it. Each step would
 * become a mapping of its own, unless the reserve is registered just as the heap is.
 */
static void register_reserve(struct pd_span heap)
{
    if (heap.start % PD_THREAD_HEAP == 0)
        pd_survey_walk(heap.end, register_if_reserve, &heap.end);
}

int pd_mappings_add(const struct pd_survey *survey, uint32_t uses, bool seen_before)
{
    const bool events = uses & PINDOWN_USES_EVENTS;
    /*
     * To remember a mapping as monitored takes a second survey. A mapping that is one buffer seldom
     * misses again, so that survey waits for its second miss. The first miss leaves a trace: the
     * mapping's registration or, with no userfaultfd, a node that is PD_UNMONITORED.
     */
    const bool worth_knowing = seen_before || !pd_span_covers(survey->asked, survey->whole) ||
                               (events && pd_uffd_has_byte(survey->whole.start));
    const bool one_kind = !(survey->kinds & (survey->kinds - 1));
    const union pd_state mapping = {.kind = PD_KIND_MAPPING, .notified = true};
    struct pd_node *const node = uses && one_kind && (worth_knowing || !events)
                                     ? pd_own_node_add(survey->whole, mapping)
                                     : NULL;
    const int error = events ? pd_uffd_add_range(survey->whole, NULL) : 0;
    if (!error && events && survey->kinds == PD_VMA_ANONYMOUS)
        register_reserve(survey->whole);
    if (!node)
        return error;
    const bool known = !error && worth_knowing && is_unchanged(survey);
    union pd_state found = pd_traits_of_kinds(survey->kinds);
    found.validation = known ? PD_BY_NOTIFICATION : PD_UNMONITORED;
    found.in_uffd = events;
    if (error || !remember(node, survey->whole, found))
        pd_own_node_drop(node);
    return error;
}
