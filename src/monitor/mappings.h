/* SPDX-License-Identifier: MIT */
/*
 * Monitors mappings, and remembers them, so that a later miss in one needs no survey. A known
 * mapping is a node, which is invalidated when any part of it is unmapped.
 *
 * Only whole mappings are registered with the userfaultfd. To register a part would split the
 * mapping, which breaks the program's mremap() and uses up vm.max_map_count.
 */
#ifndef PD_MONITOR_MAPPINGS_H
#define PD_MONITOR_MAPPINGS_H

#include "monitor/survey.h"
#include "ranges/ranges.h"

enum { PD_THREAD_HEAP = 64 << 20 }; /* the size and alignment of a thread's heap in glibc */

/* What a node says of the kinds of mapping under it. Both fields are clear for private memory. */
static inline union pd_state pd_traits_of_kinds(unsigned kinds)
{
    return (union pd_state){.opt_in = kinds != PD_VMA_ANONYMOUS && kinds != PD_VMA_SYSV,
                            .aliased = (kinds & (PD_VMA_SYSV | PD_VMA_SHARED)) != 0};
}

struct pd_known {
    union pd_state state;
    struct pd_span span;
};

/*
 * The known mapping that holds the pages, or a FREE state. It is PD_UNMONITORED if the
 * mapping has only been seen. The caller's own node must be in the index.
 */
struct pd_known pd_mappings_find(struct pd_span pages);
/* uses is the client's PINDOWN_USES_*. Returns the error of the userfaultfd, if any. */
int pd_mappings_add(const struct pd_survey *survey, uint32_t uses, bool seen_before);

/*
 * A trim unregisters a mapping only between these two, and only if it has no client's node. So a
 * miss either keeps its mapping registered, or waits in pd_mappings_find() and finds it forgotten.
 */
void pd_mappings_begin_trim(void);
void pd_mappings_end_trim(void);

#endif
