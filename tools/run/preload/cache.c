/* SPDX-License-Identifier: MIT */
/* Counts the cache library's hits and warnings. verbs.c sees the registrations that it makes. */
#include "record.h"
#include "segment.h"
#include "session.h"
#include "verbs_cache/interface.h"

#include <string.h>

static void served(bool hit)
{
    record_count(hit ? COUNT_CACHE_HITS : COUNT_CACHE_MISSES, 1);
}

/* The cache of each protection domain gives the same warnings. */
static void warned(const char *message)
{
    _Atomic uint32_t *const kept = record_process()->cache_warnings;
    for (size_t i = 0; i < MAX_WARNINGS; i++) {
        uint32_t text = atomic_load(&kept[i]);
        if (!text && atomic_compare_exchange_strong(&kept[i], &text, record_text(message)))
            return;
        if (text < journal_heap_words && strcmp((const char *)&journal->heap[text], message) == 0)
            return;
    }
}

const struct cache_tracer pindown_run_tracer = {session_start, served, warned};
