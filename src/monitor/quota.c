/* SPDX-License-Identifier: MIT */
#include "monitor/quota.h"

#include "monitor/survey.h"
#include "os/lock.h"
#include "os/process.h"
#include "os/wiped.h"

enum { LINES_PER_MISS = 256, MOST_DEBT = 1 << 18 };
enum { SURVEYS_PER_WITNESS = 3, WITNESS_LINES_PER_MISS = 4, LINES_PER_PAGE = 4 };
/* Counting the mappings is slow, so it is left out at first, and then done seldom. */
enum { UNCOUNTED = 256, REFUSALS_PER_COUNT = 1 << 14 };

struct quota {
    _Atomic long debt, witness_debt; /* in lines */
    struct pd_lock lock;             /* guards the rest; nothing is taken under it */
    size_t uncounted;                /* registrations that were allowed before the first count */
    size_t allowance;                /* registrations to allow before the next count */
    size_t refusals;                 /* registrations to refuse before the next count */
};
static PD_WIPED(the_quota, struct quota);

long pd_quota_pay_off(void)
{
    struct quota *const quota = pd_wiped(&the_quota);
    return atomic_load(&quota->debt) <= 0 ? 0 : atomic_fetch_sub(&quota->debt, LINES_PER_MISS);
}

bool pd_quota_allows_survey(void)
{
    return pd_quota_pay_off() < MOST_DEBT;
}

bool pd_quota_allows_witness(size_t lines, struct pd_span mapping)
{
    struct quota *const quota = pd_wiped(&the_quota);
    if (atomic_load(&quota->witness_debt) > 0)
        atomic_fetch_sub(&quota->witness_debt, WITNESS_LINES_PER_MISS);
    const bool small = lines > LINES_PER_PAGE * (pd_span_len(mapping) / (pd_page_mask() + 1));
    return !lines || (atomic_load(&quota->debt) < MOST_DEBT / 2 &&
                      (!small || atomic_load(&quota->witness_debt) < MOST_DEBT / 4));
}

void pd_quota_charge_witness(size_t lines)
{
    struct quota *const quota = pd_wiped(&the_quota);
    atomic_fetch_add(&quota->debt, (long)lines * SURVEYS_PER_WITNESS);
    atomic_fetch_add(&quota->witness_debt, (long)lines * SURVEYS_PER_WITNESS);
}

void pd_quota_charge_lines(unsigned lines)
{
    struct quota *const quota = pd_wiped(&the_quota);
    atomic_fetch_add(&quota->debt, lines);
}

static bool count_mapping(void *count, const struct pd_vma *vma)
{
    (void)vma;
    ++*(size_t *)count;
    return true;
}

bool pd_quota_allows_mapping(void)
{
    struct quota *const quota = pd_wiped(&the_quota);
    pd_lock(&quota->lock);
    if (quota->uncounted < UNCOUNTED) {
        quota->uncounted++;
        quota->allowance = 1;
    } else if (quota->refusals) {
        quota->refusals--;
    } else if (!quota->allowance) {
        size_t count = 0;
        const size_t most = pd_max_map_count() / 2;
        if (pd_survey_walk(0, count_mapping, &count) == 0) {
            quota->allowance = count + UNCOUNTED < most ? (most - count) / 2 : 0;
            quota->refusals = quota->allowance ? 0 : REFUSALS_PER_COUNT;
        }
    }
    const bool allowed = quota->allowance > 0;
    quota->allowance -= allowed;
    pd_unlock(&quota->lock);
    return allowed;
}
