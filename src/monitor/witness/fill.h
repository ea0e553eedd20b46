/* SPDX-License-Identifier: MIT */
#ifndef PD_MONITOR_WITNESS_FILL_H
#define PD_MONITOR_WITNESS_FILL_H

#include "monitor/monitor.h"
#include "monitor/witness/record.h"

/* Where the witness has these pages of its mapping. */
static inline struct pd_span pd_mirrored(const struct pd_witness *witness, struct pd_span pages)
{
    const uintptr_t shift = witness->facts.mirror - witness->span.start;
    return (struct pd_span){pages.start + shift, pages.end + shift};
}

/* Maps the memory's pages in the witness, which is held, and then makes the node "witnessed". */
enum pd_obstacle pd_witness_fill(const struct pd_witness *witness, struct pd_node *node,
                                 const struct pd_memory *memory);

#endif
