/* SPDX-License-Identifier: MIT */
/*
 * Tests that pindown and a neighbour each see, in one process, every release that they see alone.
 */
#include "survey.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static size_t count_lost_events(const struct survey *alone, const struct survey *together,
                                size_t fewest_scenarios)
{
    size_t lost = 0, seen = 0;
    for (size_t i = 0; scenario_at(i); i++) {
        const struct finding *const before = &alone->scenarios[i], *const now =
                                                                       &together->scenarios[i];
        if (before->rounds == 0 || before->noticed < before->rounds)
            continue;
        seen += now->noticed > 0;
        if (now->noticed < now->rounds) {
            printf("    %s: the neighbour noticed %u of %u\n", now->name, now->noticed,
                   now->rounds);
            lost++;
        }
    }
    CHECK_OP(seen, >=, fewest_scenarios);
    return lost;
}

static bool fails(const struct survey *findings, size_t scenario)
{
    return findings->scenarios[scenario].name &&
           findings->scenarios[scenario].pindown.verdict == VERDICT_UNAVAILABLE;
}

/* A call may fail only if it does so with one side alone, as mremap() does under UCX 1.13. */
static size_t count_broken_calls(const struct survey *theirs, const struct survey *ours,
                                 const struct survey *both)
{
    size_t broken = 0;
    for (size_t i = 0; scenario_at(i); i++) {
        if (!fails(both, i) || fails(ours, i))
            continue;
        printf("    %s fails, %s: %s\n", both->scenarios[i].name,
               fails(theirs, i) ? "as with the neighbour alone" : "only with both",
               both->scenarios[i].pindown.detail);
        broken += !fails(theirs, i);
    }
    return broken;
}

static size_t count_caught(const struct survey *findings)
{
    size_t caught = 0;
    for (size_t i = 0; scenario_at(i); i++)
        caught +=
            findings->scenarios[i].name && findings->scenarios[i].pindown.verdict == VERDICT_CAUGHT;
    return caught;
}

/* Without userfaultfd "auto" still runs, on the hooks alone. */
static void need_mechanisms_of(int monitor)
{
    if (!hooks_should_work())
        test_skip("this needs the hooks");
    if (!events_should_work() && monitor != PINDOWN_MONITOR_AUTO &&
        monitor != PINDOWN_MONITOR_MEMHOOKS)
        test_skip("this needs userfaultfd");
}

TEST_EACH_FOR(neither_side_loses_anything_in_either_order, detecting_monitors, 250)
{
    need_mechanisms_of(variant);
    const struct survey *const their_own = survey(PINDOWN_MONITOR_DISABLED, NEIGHBOUR_FIRST);
    const struct survey *const our_own = survey(variant, WITHOUT_NEIGHBOUR);
    size_t losses = 0;
    for (enum order order = NEIGHBOUR_FIRST; order <= PINDOWN_FIRST; order++) {
        const struct survey *const both = survey(variant, order);
        printf("    %s first: pindown caught %zu scenarios, and %zu alone\n",
               order == PINDOWN_FIRST ? "pindown" : "the neighbour", count_caught(both),
               count_caught(our_own));
        losses += count_losses(our_own, both, neighbour.uses_userfaultfd && events_should_work());
        losses += count_broken_calls(their_own, our_own, both);
        losses += count_lost_events(their_own, both, 3);
        CHECK_OP(count_caught(both), >, count_caught(our_own) / 2);
    }
    CHECK_EQ(losses, 0);
}

/* The entries are made before the neighbour starts, and their memory is released afterwards. */
TEST_EACH(entries_from_before_the_neighbour_stay_right, detecting_monitors)
{
    struct fixture fixture = {0};
    fixture_open(&fixture, variant);
    char *const array = map_apart(pages(3));
    for (size_t i = 0; i < 3; i++)
        fixture_use(&fixture, array + pages(i), 8);
    neighbour.start();
    map_at(array, pages(1));
    unmap(array + pages(1), pages(1));
    raw_replace(array + pages(1), pages(1));
    CHECK_EQ(madvise(array + pages(2), pages(1), MADV_DONTNEED), 0);
    for (size_t i = 0; i < 3; i++)
        CHECK(!fixture_use(&fixture, array + pages(i), 8));
    fixture_expect_working(&fixture);
    fixture_close(&fixture);
    neighbour.track(array, pages(1));
    unmap(array, pages(1));
    raw_replace(array, pages(1));
    CHECK(neighbour.noticed(array, pages(1)));
}

static unsigned warnings;

static void count_warning(void *ctx, enum pindown_log_level level, const char *message)
{
    (void)ctx, (void)level;
    printf("    %s\n", message);
    warnings++;
}

/* This puts the break back where it was, since malloc does not know that it has moved. */
static void expect_heap_cached(struct fixture *fixture, enum pindown_monitor monitor, bool by_sbrk)
{
    char *const start = sbrk(0), *const page = start + pages(2) - (uintptr_t)start % pages(1);
    for (int round = 0; round < 2; round++) {
        CHECK(by_sbrk ? sbrk((intptr_t)pages(4)) == start : brk(start + pages(4)) == 0);
        CHECK(!fixture_use(fixture, page, 8));
        fixture_expect_fast(fixture, monitor, page, 8);
        CHECK(sbrk(0) == start + pages(4));
        CHECK(by_sbrk ? sbrk(-(intptr_t)pages(4)) != (void *)-1 : brk(start) == 0);
    }
}

static const char *const orders[] = {"neighbour-first/auto", "pindown-first/auto",
                                     "neighbour-first/memhooks", "pindown-first/memhooks", NULL};

TEST_EACH(the_monitor_and_the_fast_path_are_as_they_are_alone, orders)
{
    const int asked = variant < 2 ? PINDOWN_MONITOR_AUTO : PINDOWN_MONITOR_MEMHOOKS;
    need_mechanisms_of(asked);
    const enum pindown_monitor monitor = events_should_work() ? asked : PINDOWN_MONITOR_MEMHOOKS;
    struct fixture fixture = {.options.log = count_warning};
    if (variant % 2 == 0)
        neighbour.start();
    fixture_open(&fixture, asked);
    CHECK_EQ(warnings, (int)monitor != asked);
    char *const array = map_apart(pages(1));
    fixture_expect_fast(&fixture, monitor, array, 8);
    if (variant % 2)
        neighbour.start();
    fixture_expect_fast(&fixture, monitor, array, 8);
    fixture_expect_fast(&fixture, monitor, malloc(8), 8);
    expect_heap_cached(&fixture, monitor, false);
    expect_heap_cached(&fixture, monitor, true);
    CHECK_EQ(warnings, (int)monitor != asked);
    fixture_close(&fixture);
}

static void step_hit(void *fixture, uint64_t *random)
{
    static _Thread_local char *page;
    page = page ? page : map_apart(pages(1));
    fixture_use(fixture, page, 8);
    if (test_random(random) % 16 == 0)
        raw_syscall(SYS_sched_yield, 0, 0, 0, 0, 0, 0);
}

/*
 * Each of the neighbour's patches makes a get repeat the self-test, which writes to the same pages
 * of libc.
 */
TEST_EACH(the_neighbour_starts_while_another_thread_gets, detecting_monitors)
{
    need_mechanisms_of(variant);
    struct fixture fixture = {0};
    fixture_open(&fixture, variant);
    const struct pindown_monitor_info alone = fixture_info(&fixture);
    struct workers workers = {0};
    workers_add(&workers, 1, step_hit, &fixture);
    while (fixture_stats(&fixture).hits < 10)
        usleep(1000);
    neighbour.start();
    workers_finish(&workers, 100);
    CHECK_EQ(fixture_info(&fixture).uses, alone.uses);
    fixture_expect_working(&fixture);
    fixture_close(&fixture);
}
