/* SPDX-License-Identifier: MIT */
/* For a device with PINDOWN_BACKEND_FORK_MOVES, a fork is a release of every page. */
#include <errno.h>
#include <pthread.h>

#include "monitor/monitor.h"
#include "monitor/notify.h"

static void before_fork(void)
{
    pd_in_progress_begin_everywhere();
    pd_notify_matching(PD_WHERE(moved_by_fork, true));
}

static void after_fork(void)
{
    pd_notify_matching(PD_WHERE(moved_by_fork, true));
    pd_in_progress_end(PD_MARK_EVERYWHERE);
}

int pd_monitor_invalidate_at_fork(void)
{
    static atomic_bool added;
    /* Two threads may both add the handlers. It does no harm if they run twice. */
    if (!atomic_load(&added) && pthread_atfork(before_fork, after_fork, NULL) != 0)
        return pindown_fail(-ENOMEM, "no memory for a fork handler");
    atomic_store(&added, true);
    return 0;
}
