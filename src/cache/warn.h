/* SPDX-License-Identifier: MIT */
/*
 * A cache is never silently off. When it stops caching or leaves its fast path it warns, once for
 * each cause, and names the remedy. Call these with no lock held.
 */
#ifndef PD_CACHE_WARN_H
#define PD_CACHE_WARN_H

#include "cache/cache.h"

/* A cause is an enum pindown_uncached, or one of these. */
enum {
    PD_WARN_VALIDATION = PINDOWN_UNCACHED_SLOTS, /* plus the entry's validation */
    PD_WARN_NO_SLOT = PD_WARN_VALIDATION + PD_VALIDATIONS,
    PD_WARN_NO_ARENA,
    PD_WARN_UNHOOKED,
    PD_WARN_OBSTACLE, /* plus one for which the monitor has a warning */
};

/* bytes is the get that met the cause. */
void pd_warn(const struct pindown_cache *cache, unsigned cause, struct pd_span bytes);
/* Appends the causes that pd_warn() has had, and their remedies. */
void pd_explain_warnings(const struct pindown_cache *cache, char *text, size_t size);

/* Logs the monitor of a new cache, as a warning if it is not all that was asked for. */
void pd_log_monitor(const struct pindown_cache *cache);
/* Warns of problems that the monitor has had since then. */
void pd_warn_of_problems(const struct pindown_cache *cache);

#endif
