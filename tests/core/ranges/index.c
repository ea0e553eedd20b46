/* SPDX-License-Identifier: MIT */
/* Tests the index by comparing its answers to random queries with a linear search of an array. */
#include "ranges/index.h"
#include "support/harness.h"

#include <pindown/pindown.h>

#include <string.h>

enum { NODES = 300, FEW = 6, PAGE_BITS = 12 };

/* "changed" says that it was inserted or removed during the query, so either answer is right. */
static struct member {
    struct pd_node *node;
    struct pd_span span;
    bool present, changed, visited;
} members[NODES];
static uint64_t seed;

/* How the random ranges are spread. Aliasing ones differ mostly in the high bits of their start. */
static const char *const shapes[] = {"crowded",   "sparse", "aliasing", "whole-address-space",
                                     "one-chain", NULL};
enum { CROWDED, SPARSE, ALIASING, WHOLE, ONE_CHAIN };

static uint64_t below(uint64_t limit)
{
    return test_random(&seed) % limit;
}

/* Lengths and starts fall on and beside powers of two, where size classes and granules change. */
static uint64_t near_a_power(unsigned bits)
{
    const uint64_t power = (uint64_t)1 << below(bits);
    return below(2) ? power + below(3) - (power > 1) : 1 + below(power);
}

static struct pd_span random_span(int shape)
{
    const uint64_t top = UINTPTR_MAX >> PAGE_BITS;
    uint64_t start = below(400), pages = near_a_power(7);
    if (shape == SPARSE) {
        start = near_a_power(22) * below(8);
        pages = near_a_power(22);
    } else if (shape == ALIASING) {
        start = below(16) + (below(64) << (20 + below(12)));
    } else if (shape == WHOLE) {
        start = (below(2) ? near_a_power(51) : top - near_a_power(51)) % top;
        pages = near_a_power(50);
    } else if (shape == ONE_CHAIN) {
        start = below(4);
        pages = 2 + below(3);
    }
    const uint64_t end = start + pages < top ? start + pages : top;
    return (struct pd_span){start << PAGE_BITS, end << PAGE_BITS};
}

static void prepare(int shape)
{
    struct pd_free_nodes unused = {0};
    seed = (uint64_t)shape + 1;
    CHECK_OK(pd_index_init());
    for (size_t i = 0; i < NODES; i++)
        CHECK((members[i].node = pd_node_take(&unused)) != NULL);
}

static void toggle(struct member *member, int shape)
{
    if (member->present) {
        pd_index_remove(member->node);
    } else {
        member->span = random_span(shape);
        pd_index_insert(member->node, member->span,
                        (union pd_state){.owner = (uint32_t)(member - members)});
    }
    member->present = !member->present;
    member->changed = true;
}

static bool mark_visited(void *ctx, struct pd_node *node, union pd_state state, struct pd_span span)
{
    (void)ctx;
    struct member *const member = &members[state.owner];
    CHECK(member->node == node && member->present);
    CHECK(span.start == member->span.start && span.end == member->span.end);
    member->visited = true;
    return true;
}

/* Makes one random query, and returns the number of nodes that it had to find. */
static unsigned check_a_query(int shape)
{
    const struct pd_span span = below(50) ? random_span(shape) : (struct pd_span){0, UINTPTR_MAX};
    const bool covers = below(2);
    for (size_t i = 0; i < NODES; i++)
        members[i].visited = members[i].changed = false;
    const bool any = pd_index_has(span);
    (covers ? pd_index_covers : pd_index_overlaps)(span, mark_visited, NULL);

    unsigned matches = 0;
    bool unsure = false;
    for (const struct member *m = members; m < members + NODES; m++) {
        const bool match =
            m->present && (covers ? m->span.start <= span.start && span.end <= m->span.end
                                  : m->span.start < span.end && span.start < m->span.end);
        if (!m->changed && m->visited != match)
            FAIL("%s %#zx-%#zx: the node at %#zx-%#zx was %s", covers ? "covering" : "overlapping",
                 span.start, span.end, m->span.start, m->span.end, match ? "missed" : "visited");
        matches += match && !m->changed;
        unsure |= m->changed;
    }
    if (!covers && (matches || !unsure))
        CHECK_EQ(any, matches > 0);
    return matches;
}

static void exercise(int shape, unsigned rounds)
{
    unsigned matches = 0;
    for (unsigned round = 0; round < rounds; round++) {
        toggle(&members[below(NODES)], shape);
        matches += check_a_query(shape);
    }
    CHECK_OP(matches, >, rounds / 2);
}

TEST_EACH(finds_what_a_linear_search_finds, shapes)
{
    prepare(variant);
    exercise(variant, 20000);
}

static bool fail_if_visited(void *ctx, struct pd_node *node, union pd_state state,
                            struct pd_span span)
{
    (void)ctx, (void)node, (void)state;
    FAIL("the walk came to %#zx-%#zx", span.start, span.end);
}

/* The hook of brk() can pass such a span if the brk(0) by which it reads the break is refused. */
TEST(a_span_that_wraps_does_not_walk_the_address_space)
{
    prepare(CROWDED);
    pd_index_insert(members[0].node, (struct pd_span){1 << PAGE_BITS, 2 << PAGE_BITS},
                    (union pd_state){.word = 0});
    pd_index_covers((struct pd_span){UINTPTR_MAX, 0}, fail_if_visited, NULL);
}

static int shape_in_use;
static unsigned changes_left;

static void change_under_the_reader(enum pd_test_point point)
{
    for (unsigned n = below(4) ? 0 : 60; point == PD_AT_INDEX_NODE && n && changes_left; n--) {
        toggle(&members[below(NODES / 5)], shape_in_use);
        changes_left--;
    }
}

/* A reader takes no lock, so the node that it stands on can move to another chain. */
TEST_EACH(finds_the_nodes_that_stay_while_others_move, shapes)
{
    prepare(variant);
    shape_in_use = variant;
    exercise(variant, 2000);
    pd_testing.at_point = change_under_the_reader;
    for (int round = 0; round < 5000; round++) {
        changes_left = 300;
        check_a_query(variant);
    }
}

static struct member *being_toggled;
static unsigned interruptions;

/* The same chain gains and loses nodes, its head among them, while one is being linked into it. */
static void change_under_the_writer(enum pd_test_point point)
{
    struct member *const linking = being_toggled;
    if (point != PD_AT_INDEX_LINKING || !linking || below(3) == 0)
        return;
    being_toggled = NULL;
    for (uint64_t n = 1 + below(4); n; n--) {
        struct member *const member = &members[below(FEW)];
        if (member != linking)
            toggle(member, ONE_CHAIN);
    }
    interruptions++;
    being_toggled = linking;
}

TEST(keeps_every_node_when_writers_interrupt_each_other)
{
    prepare(ONE_CHAIN);
    pd_testing.at_point = change_under_the_writer;
    for (int round = 0; round < 20000; round++) {
        being_toggled = &members[below(FEW)];
        toggle(being_toggled, ONE_CHAIN);
        check_a_query(ONE_CHAIN);
    }
    CHECK_OP(interruptions, >, 10000);
}
