/* SPDX-License-Identifier: MIT */
/* Each path of the protocol, stopped at each step while each conflicting operation runs. */
#include "rings.h"
#include "stage.h"

#include "support/harness.h"
#include "support/test_point_names.h"

#include <stdio.h>

static const char *const monitor_names[] = {"auto", "strict", "userfaultfd", "memhooks", NULL};
static const char *const opening_names[] = {"cold", "watched", "cached", "held", "full", "pooled"};

static const struct script *const paths[] = {
    &get, &get_wider, &get_neighbour, &get_elsewhere, &put_held, &invalidate, &trim, NULL,
};

static enum pindown_monitor monitor;
static unsigned preemptions, scenes, orders;

static void begin(int variant, unsigned allowed)
{
    monitor = (enum pindown_monitor)variant;
    preemptions = allowed;
    stage_open(monitor);
}

static bool takes_part(const struct scene *scene, const struct script *script)
{
    for (int i = 0; i < MAX_ACTORS; i++)
        if (scene->scripts[i] == script)
            return true;
    return false;
}

static bool in_blind_spot(const struct scene *scene)
{
    if (monitor == PINDOWN_MONITOR_MEMHOOKS)
        return takes_part(scene, &raw_unmap) || takes_part(scene, &raw_discard) ||
               takes_part(scene, &raw_map_over);
    return monitor == PINDOWN_MONITOR_AUTO && takes_part(scene, &raw_unmap) &&
           takes_part(scene, &raw_map_and_get);
}

/* Leaves out what only repeats another scene. */
static bool adds_nothing(const struct scene *scene)
{
    return (scene->opening == HELD) != takes_part(scene, &put_held) ||
           (scene->opening == FULL) != takes_part(scene, &get_elsewhere) ||
           (scene->opening < CACHED && (takes_part(scene, &trim) || takes_part(scene, &get_wider)));
}

static void play_from(enum opening opening, const struct script *a, const struct script *b,
                      const struct script *c)
{
    const struct scene scene = {opening, {a, b, c}};
    if (in_blind_spot(&scene) || adds_nothing(&scene))
        return;
    const char *violation;
    orders += stage_play(&scene, preemptions, &violation);
    scenes++;
    if (violation)
        FAIL("%s, %s, %s, from \"%s\": %s", a->name, b->name, c ? c->name : "nothing else",
             opening_names[opening], violation);
}

static void play(const struct script *a, const struct script *b, const struct script *c)
{
    for (enum opening opening = COLD; opening <= FULL; opening++)
        play_from(opening, a, b, c);
}

static void end(void)
{
    printf("    %u scenes, %u orders\n", scenes, orders);
    CHECK_OP(orders, >, 4 * scenes);
}

static void play_paths_against_paths(void)
{
    for (const struct script *const *a = paths; *a; a++)
        for (const struct script *const *b = a; *b; b++)
            if (*a != &put_held || *b != &put_held)
                play(*a, *b, NULL);
}

static void play_paths_against_releases(void)
{
    static const struct script *const releases[] = {
        &discard, &raw_discard, &map_over, &raw_map_over, &remap_onto, NULL,
    };
    for (const struct script *const *path = paths; *path; path++)
        for (const struct script *const *release = releases; *release; release++)
            play(*path, *release, NULL);
}

static void play_address_reuse(const struct script *bystander)
{
    play(&unmap, &map_and_get, bystander);
    play(&unmap, &raw_map_and_get, bystander);
    play(&raw_unmap, &map_and_get, bystander);
    play(&raw_unmap, &raw_map_and_get, bystander);
}

static void require_stops_at(enum pd_test_point first, enum pd_test_point last)
{
    for (enum pd_test_point step = first; step <= last; step++)
        if (!(scheduler_steps_overtaken() >> step & 1))
            FAIL("no thread was ever stopped at %s", test_point_names[step]);
}

static void play_all_pairs(int variant)
{
    begin(variant, 1);
    play_paths_against_paths();
    play_paths_against_releases();
    play_address_reuse(NULL);
    require_stops_at(PD_AT_HIT_SYNCED, PD_AT_INDEX_NODE);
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
    play_all_pairs(PINDOWN_MONITOR_AUTO);
}

static const struct script *const turns[] = {&get_and_wrap, &get_and_grow, &get_and_shrink, NULL};

static void play_turns(unsigned allowed)
{
    begin(PINDOWN_MONITOR_AUTO, allowed);
    for (const struct script *const *turn = turns; *turn; turn++) {
        play_from(CACHED, *turn, &trim, NULL);
        play_from(CACHED, *turn, &invalidate, NULL);
    }
    require_stops_at(PD_AT_RING_LEFT, PD_AT_SCAN_BLOCK);
}

TEST_FOR(quick_a_ring_turns, 600)
{
    play_turns(1);
    play_from(CACHED, &get_and_wrap, &discard, NULL);
    play_from(CACHED, &get_and_wrap, &put_old, &invalidate);
    CHECK(ring_turned(WRAP) && ring_turned(GROW) && ring_turned(SHRINK));
    end();
}

TEST_FOR(deep_a_ring_turns, 600)
{
    play_turns(2);
    preemptions = 1;
    for (const struct script *const *turn = turns; *turn; turn++) {
        play_from(CACHED, *turn, &put_old, &trim);
        play_from(CACHED, *turn, &put_old, &invalidate);
    }
    end();
}

TEST_FOR(quick_a_slice_of_a_large_entry, 600)
{
    static const struct script *const others[] = {&trim, &invalidate, &discard, &raw_map_over,
                                                  NULL};
    begin(PINDOWN_MONITOR_AUTO, 1);
    for (const struct script *const *other = others; *other; other++)
        play_from(POOLED, &get, *other, NULL);
    play_from(POOLED, &unmap, &map_and_get, NULL);
    end();
}

TEST_EACH_FOR(deep_one_preemption, monitor_names + 1, 600)
{
    play_all_pairs(variant + 1);
}

TEST_EACH_FOR(deep_two_preemptions, monitor_names, 600)
{
    begin(variant, 2);
    play_address_reuse(NULL);
    if (monitor == PINDOWN_MONITOR_MEMHOOKS) {
        play_paths_against_paths();
        play(&get, &discard, NULL);
    }
    end();
}

TEST_FOR(deep_three_threads, 600)
{
    begin(PINDOWN_MONITOR_AUTO, 1);
    play_address_reuse(&get);
    play(&get, &put_held, &invalidate);
    end();
}

TEST_FOR(deep_fork_and_second_cache, 600)
{
    begin(PINDOWN_MONITOR_AUTO, 1);
    play(&get_elsewhere, &fork_and_get, NULL);
    play(&map_over, &fork_and_get, NULL);
    play(&get_in_second_cache, &discard, NULL);
    play(&get_in_second_cache, &raw_map_over, NULL);
    end();
}

/* In no test run, for its length: ask for it by name. */
TEST_EACH_FOR(exhaustive, monitor_names, 7200)
{
    begin(variant, 2);
    play_paths_against_paths();
    play_paths_against_releases();
    play_address_reuse(NULL);
    preemptions = 1;
    play_address_reuse(&get);
    play_address_reuse(&get_neighbour);
    end();
}

/* Where each defence is the only one left. */
static const struct {
    enum pindown_monitor monitor;
    unsigned preemptions;
    struct scene scene;
} exposing[PD_MUTATIONS] = {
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
};

TEST_EACH_FOR(quick_caught_without, mutation_names, 280)
{
    stage_open(exposing[variant].monitor);
    pd_testing.mutations = 1U << variant;
    const char *violation;
    const unsigned tried =
        stage_play(&exposing[variant].scene, exposing[variant].preemptions, &violation);
    CHECK(violation != NULL);
    printf("    order %u: %s\n", tried, violation);
}
