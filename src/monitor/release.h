/* SPDX-License-Identifier: MIT */
/* Tells the nodes that pages have gone, or may have. All of it is safe in a hook. */
#ifndef PD_MONITOR_RELEASE_H
#define PD_MONITOR_RELEASE_H

#include <pindown/monitor.h>

#include "monitor/index.h"
#include "os/signals.h"

struct pd_release {
    struct pd_span pages;
    enum pindown_cause cause;
    uint32_t flags; /* PINDOWN_RELEASE_* */
    int advice;
    struct pd_signals *signals; /* a hook's, held back while a watcher is called; else NULL */
    /* Optional. Where a munmap's mark ends now: what lies above has been handed out again. */
    const _Atomic uintptr_t *mark_end;
};

/* A node with PD_NODE_WATCH. It is never LIVE, and hears of releases until it is removed. */
struct pindown_watch {
    struct pd_node node;
    struct pindown_watcher *watcher; /* starts with its pindown_watcher_options */
    void *tag;
    uint64_t identity;
    _Atomic uint32_t callbacks; /* under way; never reset */
};

void pd_release(const struct pd_release *release);
/* No page goes, but what was known of the mappings there no longer holds. */
void pd_release_mappings(struct pd_span pages);
/* For doubt: every node, wherever it is, whose state & mask is wanted. */
void pd_release_matching(uint64_t mask, uint64_t wanted);

#endif
