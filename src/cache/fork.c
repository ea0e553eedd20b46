/* SPDX-License-Identifier: MIT */
/* PINDOWN_BACKEND_FORK_MOVES: to such a device, a fork is a release of every page. */
#include <errno.h>
#include <pthread.h>

#include "cache/cache.h"
#include "monitor/flight.h"
#include "monitor/release.h"

static void before_fork(void)
{
    pd_flight_begin_everywhere();
    pd_release_matching(PD_NODE_FORK_MOVES, PD_NODE_FORK_MOVES);
}

static void after_fork(void)
{
    pd_release_matching(PD_NODE_FORK_MOVES, PD_NODE_FORK_MOVES);
    pd_flight_end(PD_FLIGHT_EVERYWHERE);
}

int pd_invalidate_at_fork(void)
{
    static atomic_bool added;
    /* Two threads may both get here: handlers that run twice do no harm. */
    if (!atomic_load(&added) && pthread_atfork(before_fork, after_fork, NULL) != 0)
        return pindown_fail(-ENOMEM, "no memory for a fork handler");
    atomic_store(&added, true);
    return 0;
}
