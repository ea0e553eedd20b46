/* SPDX-License-Identifier: MIT */
/*
 * Some programs map a buffer, use it once and unmap it, over and over. Watching such a mapping
 * costs five system calls and gains nothing. So after a streak of them the hooks note what mmap
 * hands out, and the first get in such a mapping is served uncached. A second get ends that, and
 * doubles the streak that is needed.
 *
 * This only ever turns a cached registration into an uncached one, so no state of it, and no race
 * on it, can make a hit stale. Its atomics are relaxed.
 */
#ifndef PD_MONITOR_SINGLE_USE_H
#define PD_MONITOR_SINGLE_USE_H

#include "monitor/state.h"

static inline bool pd_single_use_expected(void)
{
    return atomic_load_explicit(&pd_state()->single_use_expected, memory_order_relaxed);
}

/* Whether the pages are the one buffer of a mapping that holds them. */
static inline bool pd_fills_mapping(struct pd_span pages, struct pd_span mapping)
{
    return pd_span_len(pages) > pd_span_len(mapping) / 2;
}

/* An entry with PD_NODE_SOLE has been invalidated. */
void pd_single_use_learn(bool was_hit);
/* For the rest of the process's life. */
void pd_single_use_forbid(void);
/* The hooks are about to stop listening. */
void pd_single_use_pause(void);

/* These three only while pd_single_use_expected(). The first two are for hooks. */
void pd_single_use_mapped(struct pd_span mapping);
void pd_single_use_unmapping(struct pd_span pages);
/* True if this is the first get in a noted mapping, and fills it. No hook has seen a hole there. */
bool pd_single_use_claim(struct pd_span pages);

#endif
