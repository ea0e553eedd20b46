/* SPDX-License-Identifier: MIT */
/*
 * Finds out whether a pin was charged for huge pages. Nothing tells an ordinary user which pages
 * are parts of huge ones, so this reads what the kernel has charged the process, before and after.
 */
#ifndef PD_CACHE_METER_H
#define PD_CACHE_METER_H

#include "cache/cache.h"

struct pd_cost {
    size_t page_size; /* of the huge pages that the pin was charged for; 0 if there are none */
    size_t measured;  /* what it added to the kernel's count, if that is known; else 0 */
};

enum pd_metering {
    PD_METER_NOT_NEEDED,
    PD_METER_MEASURE,
    /* To measure every pin would make gets slower than with no cache. Those in between are: */
    PD_METER_ASSUME_SMALL, /* while no measurement has ever found a huge page */
    PD_METER_ASSUME_HUGE,  /* from then on, if most of the budget is free */
    PD_METER_REFUSE,       /* else not cached */
};

/* Once this is true, what was assumed to be small is in doubt. */
bool pd_meter_has_seen_huge(void);
/* For a host range that is to be cached. */
enum pd_metering pd_meter_choose(struct pindown_cache *cache, struct pd_span span);

/* Each pin and unpin goes between these two, so that it does not mislead another thread. */
struct pd_reading {
    size_t bytes; /* 0 while no lock limit is enforced */
    size_t ended_before, pinned_before;
    bool measuring;
};
struct pd_reading pd_meter_begin(struct pd_span span, bool measure);
void pd_meter_end(const struct pd_reading *reading);
/* After the end of a pin that has succeeded. */
struct pd_cost pd_meter_cost(struct pd_span span, const struct pd_reading *reading);

#endif
