/* SPDX-License-Identifier: MIT */
/* Whatever each side sees when it is alone, it must see with the other in the process. */
#include "survey.h"

#include <stdio.h>
#include <string.h>

static size_t count_lost_events(const struct survey *alone, const struct survey *together,
                                size_t fewest_ways)
{
    size_t lost = 0, seen = 0;
    for (size_t i = 0; way_at(i); i++) {
        const struct finding *const before = &alone->ways[i], *const now = &together->ways[i];
        if (before->rounds == 0 || before->noticed < before->rounds)
            continue;
        seen += now->noticed > 0;
        if (now->noticed < now->rounds) {
            printf("    %s: the neighbour noticed %u of %u\n", now->name, now->noticed,
                   now->rounds);
            lost++;
        }
    }
    CHECK_OP(seen, >=, fewest_ways);
    return lost;
}

static bool fails(const struct survey *findings, size_t way)
{
    return findings->ways[way].name && findings->ways[way].pindown.verdict == VERDICT_UNAVAILABLE;
}

/* A call may fail only if it does so with one side alone, as mremap() does under UCX 1.13. */
static size_t count_broken_calls(const struct survey *theirs, const struct survey *ours,
                                 const struct survey *both)
{
    size_t broken = 0;
    for (size_t i = 0; way_at(i); i++) {
        if (!fails(both, i) || fails(ours, i))
            continue;
        printf("    %s fails, %s: %s\n", both->ways[i].name,
               fails(theirs, i) ? "as with the neighbour alone" : "only with both",
               both->ways[i].pindown.detail);
        broken += !fails(theirs, i);
    }
    return broken;
}

static size_t count_caught(const struct survey *findings)
{
    size_t caught = 0;
    for (size_t i = 0; way_at(i); i++)
        caught += findings->ways[i].name && findings->ways[i].pindown.verdict == VERDICT_CAUGHT;
    return caught;
}

TEST_EACH_FOR(neither_side_loses_anything_in_either_order, watching_monitors, 250)
{
    if (!hooks_should_work() || !events_should_work())
        test_skip("this needs both hooks and userfaultfd");
    const struct survey *const their_own = survey(PINDOWN_MONITOR_DISABLED, NEIGHBOUR_FIRST);
    const struct survey *const our_own = survey(variant, WITHOUT_NEIGHBOUR);
    size_t losses = 0;
    for (enum order order = NEIGHBOUR_FIRST; order <= PINDOWN_FIRST; order++) {
        const struct survey *const both = survey(variant, order);
        printf("    %s first: pindown caught %zu ways, and %zu alone\n",
               order == PINDOWN_FIRST ? "pindown" : "the neighbour", count_caught(both),
               count_caught(our_own));
        /* With nothing to fall back on, "memhooks" gives up if a neighbour has taken brk(). */
        const bool gave_up = variant == PINDOWN_MONITOR_MEMHOOKS && count_caught(both) == 0;
        losses += count_losses(our_own, both, neighbour.uses_userfaultfd || gave_up);
        if (!gave_up)
            losses += count_broken_calls(their_own, our_own, both);
        if (gave_up && order == NEIGHBOUR_FIRST)
            continue;
        /* Where the ways share a process, each open after the first is then refused. */
        losses += count_lost_events(their_own, both, gave_up && neighbour.slow_start ? 1 : 3);
        CHECK(gave_up || count_caught(both) > count_caught(our_own) / 2);
    }
    CHECK_EQ(losses, 0);
}

/* The entries are older than the neighbour, and the releases newer. */
TEST_EACH(entries_from_before_the_neighbour_stay_right, watching_monitors)
{
    struct rig rig = {0};
    rig_open(&rig, variant);
    char *const array = map_apart(pages(3));
    for (size_t i = 0; i < 3; i++)
        rig_use(&rig, array + pages(i), 8);
    neighbour.start();
    map_at(array, pages(1));
    unmap(array + pages(1), pages(1));
    raw_replace(array + pages(1), pages(1));
    CHECK_EQ(madvise(array + pages(2), pages(1), MADV_DONTNEED), 0);
    for (size_t i = 0; i < 3; i++)
        CHECK(!rig_use(&rig, array + pages(i), 8));
    rig_prove(&rig);
    rig_close(&rig);
    neighbour.watch(array, pages(1));
    unmap(array, pages(1));
    raw_replace(array, pages(1));
    CHECK(neighbour.noticed(array, pages(1)));
}
