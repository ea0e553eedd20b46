/* SPDX-License-Identifier: MIT */
/*
 * A cache that has fallen back, or caches nothing, is never stale either. So each platform states
 * in TEST_MONITOR what "auto" must become there.
 */
#include "rig.h"

#include <stdlib.h>
#include <string.h>

enum { HITS = 100 };

static const char *const default_monitor[] = {"auto", NULL};

static uint32_t means_of(uint32_t monitor)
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
static bool expect_monitor(struct rig *rig)
{
    const char *const stated = getenv("TEST_MONITOR");
    if (!stated)
        FAIL("TEST_MONITOR must name the monitor that this platform should get");
    const struct pindown_monitor_info info = rig_info(rig);
    if (strcmp(pindown_monitor_name(info.monitor), stated) != 0)
        FAIL("not %s, but %s", stated, info.why);
    CHECK_EQ(info.uses, means_of(info.monitor));
    return info.uses & PINDOWN_USES_PROBE;
}

static void expect_hits(struct rig *rig, void *buffer)
{
    const bool probes = expect_monitor(rig);
    CHECK(!rig_use(rig, buffer, pages(2)));
    /* The first hit may have to unpin what an earlier release left. */
    CHECK(rig_use(rig, buffer, pages(2)));
    const struct pindown_stats before = rig_stats(rig);
    for (int i = 0; i < HITS; i++)
        CHECK(rig_use(rig, buffer, pages(2)));
    const struct pindown_stats after = rig_stats(rig);
    CHECK_EQ(after.fast_hits - before.fast_hits, probes ? 0 : HITS);
    CHECK_EQ(after.slow_hits - before.slow_hits, probes ? HITS : 0);
}

TEST_EACH(the_stated_monitor_and_path_are_in_force, default_monitor)
{
    struct rig rig = {0};
    CHECK_OK(rig_try_open(&rig, variant));
    char *const mapped = map_apart(pages(2)), *const heap = malloc(pages(2));
    CHECK(heap);
    expect_hits(&rig, mapped);
    expect_hits(&rig, heap);
    rig_replace(&rig, mapped, pages(2));
    expect_hits(&rig, mapped);
    rig_close(&rig);
    free(heap);
}
