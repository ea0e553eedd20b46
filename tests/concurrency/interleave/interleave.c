/* SPDX-License-Identifier: MIT */
/*
 * Tests each path of the protocol by stopping it at each test point while each conflicting
 * operation runs. race.h has the operations, and scheduler.h chooses their orders.
 */
#include "race.h"
#include "rings.h"

#include "support/harness.h"
#include "support/test_point_names.h"

#include <stdio.h>

static const char *const monitor_names[] = {"auto", "strict", "userfaultfd", "memhooks", NULL};
static const char *const initial_names[] = {
    "cold", "monitored", "cached", "held", "full", "large", "shared and cold", "shared and cached",
    "arena"};

static const struct script *const paths[] = {
    &get, &get_wider, &get_neighbour, &get_elsewhere, &put_held, &invalidate, &trim, NULL,
};

static enum pindown_monitor monitor;
static unsigned preemptions, races, orders;

static void begin(int variant, unsigned allowed)
{
    monitor = (enum pindown_monitor)variant;
    preemptions = allowed;
    race_setup(monitor);
}

static bool includes(const struct race *race, const struct script *script)
{
    for (int i = 0; i < MAX_SCRIPTS; i++)
        if (race->scripts[i] == script)
            return true;
    return false;
}

/* The monitor is documented as unable to see the release in such a race. */
static bool in_blind_spot(const struct race *race)
{
    if (monitor == PINDOWN_MONITOR_MEMHOOKS)
        return includes(race, &raw_unmap) || includes(race, &raw_discard) ||
               includes(race, &raw_map_over);
    return monitor == PINDOWN_MONITOR_AUTO && includes(race, &raw_unmap) &&
           includes(race, &raw_map_and_get);
}

/* Whether the scripts have no use for the initial state, so that the race only repeats another. */
static bool is_redundant(const struct race *race)
{
    return (race->initial == HELD) != includes(race, &put_held) ||
           (race->initial == FULL) != includes(race, &get_elsewhere) ||
           (race->initial < CACHED && (includes(race, &trim) || includes(race, &get_wider)));
}

static void explore_from(enum initial_state initial, const struct script *a, const struct script *b,
                         const struct script *c)
{
    const struct race race = {initial, {a, b, c}};
    if (in_blind_spot(&race) || is_redundant(&race))
        return;
    const char *violation;
    orders += race_explore(&race, preemptions, &violation);
    races++;
    if (violation)
        FAIL("%s, %s, %s, from \"%s\": %s", a->name, b->name, c ? c->name : "nothing else",
             initial_names[initial], violation);
}

static void explore(const struct script *a, const struct script *b, const struct script *c)
{
    for (enum initial_state initial = COLD; initial <= FULL; initial++)
        explore_from(initial, a, b, c);
}

static void end(void)
{
    printf("    %u races, %u orders\n", races, orders);
    CHECK_OP(orders, >, 4 * races);
}

static void explore_paths_against_paths(void)
{
    for (const struct script *const *a = paths; *a; a++)
        for (const struct script *const *b = a; *b; b++)
            if (*a != &put_held || *b != &put_held)
                explore(*a, *b, NULL);
}

static void explore_paths_against_releases(void)
{
    static const struct script *const releases[] = {
        &discard, &raw_discard, &map_over, &raw_map_over, &remap_onto, NULL,
    };
    for (const struct script *const *path = paths; *path; path++)
        for (const struct script *const *release = releases; *release; release++)
            explore(*path, *release, NULL);
}

static void explore_address_reuse(const struct script *third)
{
    explore(&unmap, &map_and_get, third);
    explore(&unmap, &raw_map_and_get, third);
    explore(&raw_unmap, &map_and_get, third);
    explore(&raw_unmap, &raw_map_and_get, third);
}

static void require_stops_at(enum pd_test_point first, enum pd_test_point last)
{
    for (enum pd_test_point point = first; point <= last; point++)
        if (!(scheduler_points_interleaved() >> point & 1))
            FAIL("no thread was ever stopped at %s", test_point_names[point]);
}

static void explore_all_pairs(int variant)
{
    begin(variant, 1);
    explore_paths_against_paths();
    explore_paths_against_releases();
    explore_address_reuse(NULL);
    require_stops_at(PD_AT_HIT_SYNCED, PD_AT_HIT_HELD);
    require_stops_at(PD_AT_MISS_PLANNED, PD_AT_INDEX_NODE);
    if (monitor != PINDOWN_MONITOR_USERFAULTFD)
        require_stops_at(PD_AT_HOOK_MARKED, PD_AT_HOOK_AFTER);
    if (monitor != PINDOWN_MONITOR_MEMHOOKS)
        require_stops_at(PD_AT_EVENT_POLLED, PD_AT_EVENT_APPLIED);
    if (monitor == PINDOWN_MONITOR_STRICT || monitor == PINDOWN_MONITOR_USERFAULTFD)
        require_stops_at(PD_AT_SYNC_BETWEEN, PD_AT_SYNC_BETWEEN);
    end();
}

TEST_FOR(quick_one_preemption_auto, 600)
{
    explore_all_pairs(PINDOWN_MONITOR_AUTO);
}

static const struct script *const block_changes[] = {&get_and_wrap, &get_and_grow, &get_and_shrink,
                                                     NULL};

static void explore_block_changes(unsigned allowed)
{
    begin(PINDOWN_MONITOR_AUTO, allowed);
    for (const struct script *const *change = block_changes; *change; change++) {
        explore_from(CACHED, *change, &trim, NULL);
        explore_from(CACHED, *change, &invalidate, NULL);
    }
    require_stops_at(PD_AT_RING_LEFT, PD_AT_SCAN_BLOCK);
}

TEST_FOR(quick_a_ring_wraps_grows_or_shrinks, 600)
{
    explore_block_changes(1);
    explore_from(CACHED, &get_and_wrap, &discard, NULL);
    explore_from(CACHED, &get_and_wrap, &put_old, &invalidate);
    CHECK(ring_has_changed(WRAP) && ring_has_changed(GROW) && ring_has_changed(SHRINK));
    end();
}

TEST_FOR(deep_a_ring_wraps_grows_or_shrinks, 600)
{
    explore_block_changes(2);
    preemptions = 1;
    for (const struct script *const *change = block_changes; *change; change++) {
        explore_from(CACHED, *change, &put_old, &trim);
        explore_from(CACHED, *change, &put_old, &invalidate);
    }
    end();
}

TEST_FOR(quick_a_slice_of_a_large_entry, 600)
{
    static const struct script *const others[] = {&trim, &invalidate, &discard, &raw_map_over,
                                                  NULL};
    begin(PINDOWN_MONITOR_AUTO, 1);
    for (const struct script *const *other = others; *other; other++)
        explore_from(LARGE, &get, *other, NULL);
    explore_from(LARGE, &unmap, &map_and_get, NULL);
    end();
}

TEST_FOR(quick_shared_memory, 600)
{
    static const struct script *const others[] = {
        &punch_unseen, &punch_and_get_other, &punch, &map_over, &raw_map_over, &trim, NULL};
    begin(PINDOWN_MONITOR_AUTO, 1);
    for (const struct script *const *other = others; *other; other++)
        explore_from(SHARED_CACHED, &get, *other, NULL);
    explore_from(SHARED_COLD, &get, &punch_unseen, NULL);
    explore_from(SHARED_COLD, &get_neighbour, &map_over, NULL);
    explore_from(SHARED_CACHED, &punch_unseen, &get_with_other_rights, NULL);
    explore_from(SHARED_CACHED, &unmap, &map_and_get, NULL);
    require_stops_at(PD_AT_HIT_VALIDATING, PD_AT_HIT_VALIDATING);
    end();
}

TEST_FOR(quick_an_arena, 600)
{
    begin(PINDOWN_MONITOR_AUTO, 1);
    explore_from(ARENA, &get, &discard, NULL);
    explore_from(ARENA, &get, &remove_arena, NULL);
    explore_from(ARENA, &remove_arena, &discard, NULL);
    explore_from(ARENA, &unmap, &map_and_get, NULL);
    end();
}

TEST_EACH_FOR(deep_one_preemption, monitor_names + 1, 600)
{
    explore_all_pairs(variant + 1);
}

TEST_EACH_FOR(deep_two_preemptions, monitor_names, 600)
{
    begin(variant, 2);
    explore_address_reuse(NULL);
    if (monitor == PINDOWN_MONITOR_MEMHOOKS) {
        explore_paths_against_paths();
        explore(&get, &discard, NULL);
    }
    end();
}

TEST_FOR(deep_three_threads, 600)
{
    begin(PINDOWN_MONITOR_AUTO, 1);
    explore_address_reuse(&get);
    explore(&get, &put_held, &invalidate);
    end();
}

TEST_FOR(deep_fork_and_second_cache, 600)
{
    begin(PINDOWN_MONITOR_AUTO, 1);
    explore(&get_elsewhere, &fork_and_get, NULL);
    explore(&map_over, &fork_and_get, NULL);
    explore(&get_in_second_cache, &discard, NULL);
    explore(&get_in_second_cache, &raw_map_over, NULL);
    end();
}

/* This takes too long for any CTest test, so it runs only if it is asked for by name. */
TEST_EACH_FOR(exhaustive, monitor_names, 7200)
{
    begin(variant, 2);
    explore_paths_against_paths();
    explore_paths_against_releases();
    explore_address_reuse(NULL);
    preemptions = 1;
    explore_address_reuse(&get);
    explore_address_reuse(&get_neighbour);
    end();
}

/* For each mutation, a race in which no other safeguard makes up for the missing one. */
static const struct {
    enum pindown_monitor monitor;
    unsigned preemptions;
    struct race race;
} exposes[PD_MUTATIONS] = {
    [PD_MUTATION_NO_PROBE] = {PINDOWN_MONITOR_USERFAULTFD,
                              0,
                              {CACHED, {&raw_unmap, &raw_map_and_get}}},
    [PD_MUTATION_PROBE_LAST] = {PINDOWN_MONITOR_USERFAULTFD,
                                2,
                                {CACHED, {&raw_unmap, &raw_map_and_get}}},
    [PD_MUTATION_NO_DRAIN_FLAG] = {PINDOWN_MONITOR_AUTO, 1, {CACHED, {&raw_discard}}},
    [PD_MUTATION_NO_HIT_RECHECK] = {PINDOWN_MONITOR_AUTO, 1, {CACHED, {&get, &trim}}},
    [PD_MUTATION_NO_HOLDER_SCAN] = {PINDOWN_MONITOR_AUTO, 1, {CACHED, {&get, &trim}}},
    [PD_MUTATION_RETIRE_IN_USE] = {PINDOWN_MONITOR_AUTO, 2, {CACHED, {&get_and_wrap, &trim}}},
    [PD_MUTATION_RETIRE_LAST] = {PINDOWN_MONITOR_AUTO, 2, {CACHED, {&get_and_wrap, &trim}}},
    [PD_MUTATION_NO_PUT_SCAN] = {PINDOWN_MONITOR_AUTO,
                                 0,
                                 {CACHED, {&get_and_wrap, &put_old, &invalidate}}},
    [PD_MUTATION_PUBLISH_LOST] = {PINDOWN_MONITOR_AUTO, 1, {COLD, {&get, &discard}}},
    [PD_MUTATION_IGNORE_IN_PROGRESS] = {PINDOWN_MONITOR_MEMHOOKS,
                                        2,
                                        {COLD, {&unmap, &raw_map_and_get, &get}}},
    [PD_MUTATION_NO_HOOK_BEFORE] = {PINDOWN_MONITOR_MEMHOOKS,
                                    1,
                                    {CACHED, {&unmap, &raw_map_and_get}}},
    [PD_MUTATION_NO_HOOK_AFTER] = {PINDOWN_MONITOR_MEMHOOKS, 2, {COLD, {&discard, &get}}},
    [PD_MUTATION_NO_RECOUNT] = {PINDOWN_MONITOR_MEMHOOKS, 2, {COLD, {&map_over, &get}}},
    [PD_MUTATION_NO_MAP_RESULT] = {PINDOWN_MONITOR_AUTO, 0, {CACHED, {&raw_unmap, &map_and_get}}},
    [PD_MUTATION_NO_UFFD] = {PINDOWN_MONITOR_AUTO, 0, {CACHED, {&raw_discard}}},
    [PD_MUTATION_NO_WITNESS] = {PINDOWN_MONITOR_AUTO, 0, {SHARED_CACHED, {&punch_unseen}}},
    [PD_MUTATION_REFILL_UNNOTICED] = {PINDOWN_MONITOR_AUTO,
                                      0,
                                      {SHARED_CACHED, {&punch_and_get_other}}},
    [PD_MUTATION_NO_LAST_LOOK] = {PINDOWN_MONITOR_AUTO,
                                  1,
                                  {SHARED_CACHED, {&punch_unseen, &get_with_other_rights}}},
};

TEST_EACH_FOR(quick_catches_mutation, mutation_names, 280)
{
    race_setup(exposes[variant].monitor);
    pd_testing.mutations = 1U << variant;
    const char *violation;
    const unsigned tried =
        race_explore(&exposes[variant].race, exposes[variant].preemptions, &violation);
    CHECK(violation != NULL);
    printf("    order %u: %s\n", tried, violation);
}
