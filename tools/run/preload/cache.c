/* SPDX-License-Identifier: MIT */
/* Counts what the cache library does. Its real registrations come through verbs.c like any others.
 */
#include "record.h"
#include "session.h"
#include "verbs_cache/interface.h"

static void served(bool hit)
{
    record_count(hit ? COUNT_CACHE_HITS : COUNT_CACHE_MISSES, 1);
}

static void warned(const char *message)
{
    struct process_row *const row = record_process();
    if (!row->cache_warning)
        row->cache_warning = record_text(message);
}

const struct cache_tracer pindown_run_tracer = {session_start, served, warned};
