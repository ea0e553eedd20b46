/* SPDX-License-Identifier: MIT */
#include "cache/meter.h"

#include "cache/budget.h"
#include "os/huge_pages.h"
#include "os/process.h"

/*
 * A measurement is paid from a credit, in units of the time that it takes to pin a page. Each miss
 * earns half of what its pin costs, and each millisecond a hundredth of itself.
 */
enum { MEASUREMENT = 512, PER_PIN = 32, PER_MS = 160, MOST_CREDIT = 1024 * MEASUREMENT };
enum { ROOMY_SHARE = 4, GIGANTIC_PAGE = 1 << 30 };

struct meter {
    _Atomic size_t begun, ended; /* the bytes of all pins and unpins */
    atomic_bool has_seen_huge;
};
static PD_WIPED(the_meter, struct meter);

static struct meter *meter(void)
{
    return pd_wiped(&the_meter);
}

static bool pay(struct pd_contents *contents, size_t pages)
{
    const int64_t now = pd_coarse_ms();
    pd_lock(&contents->lock);
    const int64_t credit =
        contents->meter_credit + (PER_PIN + (int64_t)pages) / 2 +
        (contents->meter_time ? (now - contents->meter_time) * PER_MS : MOST_CREDIT);
    const bool paid = credit >= MEASUREMENT;
    contents->meter_credit =
        (credit < MOST_CREDIT ? credit : MOST_CREDIT) - (paid ? MEASUREMENT : 0);
    contents->meter_time = now;
    pd_unlock(&contents->lock);
    return paid;
}

bool pd_meter_has_seen_huge(void)
{
    return atomic_load(&meter()->has_seen_huge);
}

enum pd_metering pd_meter_choose(struct pindown_cache *cache, struct pd_span span)
{
    if (!pd_has_user_limit(cache) || pd_budget_for(cache) == SIZE_MAX)
        return PD_METER_NOT_NEEDED;
    if (pay(pd_contents(cache), pd_charge(span) / (pd_page_mask() + 1)))
        return PD_METER_MEASURE;
    if (!pd_meter_has_seen_huge())
        return PD_METER_ASSUME_SMALL;
    const size_t worst =
        pd_span_len(pd_round_out(span.start, pd_span_len(span), pd_transparent_huge_page() - 1));
    const bool roomy = atomic_load(pd_budget_used()) + worst <= pd_budget_for(cache) / ROOMY_SHARE;
    return roomy ? PD_METER_ASSUME_HUGE : PD_METER_REFUSE;
}

struct pd_reading pd_meter_begin(struct pd_span span, bool measure)
{
    if (pd_budget() == SIZE_MAX)
        return (struct pd_reading){0};
    struct pd_reading reading = {pd_charge(span), atomic_load(&meter()->ended), 0, false};
    atomic_fetch_add(&meter()->begun, reading.bytes);
    reading.measuring = measure && pd_pinned_bytes(&reading.pinned_before);
    return reading;
}

void pd_meter_end(const struct pd_reading *reading)
{
    if (reading->bytes)
        atomic_fetch_add(&meter()->ended, reading->bytes);
}

static size_t huge_page_size(uintptr_t addr)
{
    const size_t gigantic = pd_page_size_at(addr & -(uintptr_t)GIGANTIC_PAGE);
    return gigantic >= GIGANTIC_PAGE ? gigantic : pd_transparent_huge_page();
}

struct pd_cost pd_meter_cost(struct pd_span span, const struct pd_reading *reading)
{
    size_t pinned;
    if (!reading->measuring || !pd_pinned_bytes(&pinned))
        return (struct pd_cost){huge_page_size(span.start), 0};
    /* A ring that was made with CAP_IPC_LOCK may not be charged at all. */
    if (pinned < reading->bytes)
        return (struct pd_cost){0, 0};
    const size_t added = pinned > reading->pinned_before ? pinned - reading->pinned_before : 0;
    const size_t others = atomic_load(&meter()->begun) - reading->ended_before - reading->bytes;
    const bool more = added > reading->bytes + others;
    if (more)
        atomic_store(&meter()->has_seen_huge, true);
    /* Others may have pinned too, and before Linux 6.4 earlier unpins are credited late. */
    const bool must_guess = others || pinned < reading->pinned_before;
    /* Less is added if the huge page was charged already. */
    const bool huge = must_guess ? pd_meter_has_seen_huge() : added != reading->bytes;
    return huge ? (struct pd_cost){huge_page_size(span.start), must_guess ? 0 : added}
                : (struct pd_cost){0, 0};
}
