/* SPDX-License-Identifier: MIT */
/* Invalidates the nodes whose pages have gone, or may have. All of it is safe in a hook. */
#ifndef PD_MONITOR_NOTIFY_H
#define PD_MONITOR_NOTIFY_H

#include <pindown/monitor.h>

#include "os/signals.h"
#include "ranges/ranges.h"

struct pd_release {
    struct pd_span pages;
    enum pindown_cause cause;
    uint32_t flags; /* PINDOWN_RELEASE_* */
    int advice;
    struct pd_signals *signals; /* a hook's, to block while a watcher is called; else NULL */
    /* Optional: the call's mark, which shows whether some of the pages were handed out again. */
    const struct pd_marked_range *mark;
    bool keeps_mappings; /* as a discard does, which need not say so */
};

/* A node of PD_KIND_WATCH. It is never LIVE, and is notified of each release until its removal. */
struct pindown_watch {
    struct pd_node node;
    struct pindown_watcher *watcher; /* starts with its pindown_watcher_options */
    void *tag;
    uint64_t identity;
    _Atomic uint32_t callbacks; /* running now; never reset, since a late one may still count */
};

void pd_notify(const struct pd_release *release);
/* No page has gone, but what the monitor remembers of the mappings there no longer holds. */
void pd_notify_mappings(struct pd_span pages);
/* For when the range is not known: invalidates every node that matches, wherever it is. */
void pd_notify_matching(struct pd_match match);

#endif
