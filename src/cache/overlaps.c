/* SPDX-License-Identifier: MIT */
/*
 * On average a byte of a new entry may lie in DEPTH older ones with the same remote rights. Summed
 * over all entries, that bounds their bytes by 2 * DEPTH + 1 times the distinct ones. Held entries
 * count too, since a put makes one idle without looking at any other.
 */
#include "cache/overlaps.h"

#include "cache/entries.h"
#include "cache/query.h"

enum { DEPTH = 3 };

/* The order in which entries go. */
enum pass { COUNT, COLD_AND_MOSTLY_COVERED, MOSTLY_COVERED, IDLE, ANY };

struct thinning {
    const struct pd_node *own;
    struct pd_span span;
    enum pass pass;
    size_t overlap; /* the sum of what the others have in common with it */
};

static bool is_too_deep(const struct thinning *thinning)
{
    return thinning->overlap / DEPTH > pd_span_len(thinning->span);
}

static enum pass pass_of(const struct pd_entry *entry, size_t common)
{
    if (pd_looks_held(entry))
        return ANY;
    if (common < pd_span_len(pd_own_span(entry)) / 2)
        return IDLE;
    return atomic_load_explicit(&entry->recent, memory_order_relaxed) ? MOSTLY_COVERED
                                                                      : COLD_AND_MOSTLY_COVERED;
}

static bool thin(void *ctx, struct pd_node *node, union pd_state state, struct pd_span span)
{
    struct thinning *const thinning = ctx;
    struct pd_entry *const entry = (struct pd_entry *)node;
    if (state.device)
        span = pd_own_span(entry);
    if (node == thinning->own || !pd_span_overlaps(span, thinning->span))
        return true;
    const size_t common = pd_span_len(pd_span_common(span, thinning->span));
    if (thinning->pass == COUNT)
        thinning->overlap += common;
    else if (pass_of(entry, common) <= thinning->pass && pd_entry_retire(entry, state, PD_EVICTED))
        thinning->overlap -= common;
    return thinning->pass == COUNT || is_too_deep(thinning);
}

void pd_thin_overlaps(const struct pd_contents *contents, const struct pd_entry *entry)
{
    const union pd_state state = pd_node_state(&entry->node);
    const unsigned flags = PINDOWN_REQUEST_SHARED | (state.device ? PINDOWN_REQUEST_DEVICE : 0);
    struct thinning thinning = {&entry->node, pd_own_span(entry), COUNT, 0};
    const struct pd_search search = {
        thinning.span, PD_OVERLAPS,
        PD_FOR_GET,    pd_match_for(contents, state.rights & PD_REMOTE, flags),
        thin,          &thinning};
    do
        pd_index_find(&search);
    while (is_too_deep(&thinning) && ++thinning.pass <= ANY);
}
