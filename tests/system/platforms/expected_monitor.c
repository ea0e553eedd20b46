/* SPDX-License-Identifier: MIT */
/*
 * Tests that "auto" becomes the monitor that TEST_MONITOR names for this platform. The other cases
 * cannot show that, since a cache that has fallen back, or caches nothing, is never stale either.
 */
#include "fixture.h"

#include <stdlib.h>
#include <string.h>

enum { HITS = 100 };

static const char *const default_monitor[] = {"auto", NULL};

static uint32_t mechanisms_of(uint32_t monitor)
{
    switch (monitor) {
    case PINDOWN_MONITOR_AUTO:
        return PINDOWN_USES_HOOKS | PINDOWN_USES_EVENTS;
    case PINDOWN_MONITOR_MEMHOOKS:
        return PINDOWN_USES_HOOKS;
    case PINDOWN_MONITOR_USERFAULTFD:
        return PINDOWN_USES_EVENTS | PINDOWN_USES_PROBE;
    default:
        FAIL("no platform may become %s", pindown_monitor_name(monitor));
    }
}

/* Returns whether each hit makes a system call. */
static bool expect_monitor(struct fixture *fixture)
{
    const char *const stated = getenv("TEST_MONITOR");
    if (!stated)
        FAIL("TEST_MONITOR must name the monitor that this platform should get");
    const struct pindown_monitor_info info = fixture_info(fixture);
    if (strcmp(pindown_monitor_name(info.monitor), stated) != 0)
        FAIL("not %s, but %s", stated, info.why);
    CHECK_EQ(info.uses, mechanisms_of(info.monitor));
    return info.uses & PINDOWN_USES_PROBE;
}

static void expect_hits(struct fixture *fixture, void *buffer)
{
    const bool probes = expect_monitor(fixture);
    CHECK(!fixture_use(fixture, buffer, pages(2)));
    /* The first hit may have to unpin what an earlier release left. */
    CHECK(fixture_use(fixture, buffer, pages(2)));
    const struct pindown_stats before = fixture_stats(fixture);
    for (int i = 0; i < HITS; i++)
        CHECK(fixture_use(fixture, buffer, pages(2)));
    const struct pindown_stats after = fixture_stats(fixture);
    CHECK_EQ(after.fast_hits - before.fast_hits, probes ? 0 : HITS);
    CHECK_EQ(after.slow_hits - before.slow_hits, probes ? HITS : 0);
}

TEST_EACH(the_stated_monitor_and_path_are_in_force, default_monitor)
{
    struct fixture fixture = {0};
    CHECK_OK(fixture_try_open(&fixture, variant));
    char *const mapped = map_apart(pages(2)), *const heap = malloc(pages(2));
    CHECK(heap);
    expect_hits(&fixture, mapped);
    expect_hits(&fixture, heap);
    fixture_replace(&fixture, mapped, pages(2));
    expect_hits(&fixture, mapped);
    fixture_close(&fixture);
    free(heap);
}
