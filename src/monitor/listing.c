/* SPDX-License-Identifier: MIT */
#include "monitor/listing.h"

#include "monitor/mappings.h"
#include "monitor/own_nodes.h"
#include "os/wiped.h"

enum { LEAST_WASTE = 1024, USES_PER_LINE = 4, USE_WITHOUT_HOOKS = 16 };

struct listing {
    _Atomic size_t lines, wasted;
    _Atomic long uses_left;
};
static PD_WIPED(the_listing, struct listing);

static bool list_mapping(void *lines, const struct pd_vma *vma)
{
    ++*(unsigned *)lines;
    const bool cheap_segment =
        vma->kind == PD_VMA_SYSV && pd_survey_is_cheap(vma->line, (struct pd_span){0, 0});
    if (vma->kind == PD_VMA_ANONYMOUS || !vma->accessible || cheap_segment ||
        pd_is_live(pd_mappings_find(vma->span).state))
        return true;
    struct pd_node *const node =
        pd_own_node_add(vma->span, (union pd_state){.kind = PD_KIND_MAPPING, .notified = true});
    if (node && !pd_node_publish(node, pd_traits_of_kinds(vma->kind), PD_LIVE))
        pd_own_node_drop(node);
    return true;
}

void pd_listing_note_waste(unsigned wasted)
{
    struct listing *const listing = pd_wiped(&the_listing);
    if (!wasted || atomic_fetch_add(&listing->wasted, wasted) + wasted <
                       LEAST_WASTE + atomic_load(&listing->lines))
        return;
    atomic_store(&listing->wasted, 0);
    unsigned lines = 0;
    pd_survey_walk(0, list_mapping, &lines);
    atomic_store(&listing->lines, lines);
    if (atomic_load(&listing->uses_left) <= 0)
        atomic_store(&listing->uses_left, (long)lines * USES_PER_LINE);
}

static void drop_if_listed(void *ctx, const struct pd_node *node)
{
    (void)ctx;
    const union pd_state state = pd_node_state(node);
    if (state.kind == PD_KIND_MAPPING && state.validation == PD_UNMONITORED &&
        (state.opt_in || state.aliased))
        pd_node_retire((struct pd_node *)node, state);
}

size_t pd_listing_lines(void)
{
    return atomic_load(&((struct listing *)pd_wiped(&the_listing))->lines);
}

void pd_listing_note_use(bool with_hooks)
{
    struct listing *const listing = pd_wiped(&the_listing);
    const long used = with_hooks ? 1 : USE_WITHOUT_HOOKS;
    const long before = atomic_fetch_sub(&listing->uses_left, used);
    if (before > 0 && before <= used)
        pd_own_nodes_all(drop_if_listed, NULL);
}
