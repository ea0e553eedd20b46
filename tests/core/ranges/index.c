/* SPDX-License-Identifier: MIT */
/* Tests the index by comparing its answers to random queries with a linear search of an array. */
#include "ranges/index.h"
#include "ranges/tree.h"
#include "support/harness.h"

#include <pindown/pindown.h>

#include <string.h>

enum { NODES = 300, FEW = 6, PAGE_BITS = 12 };

/* "changed" says that it was inserted or removed during the query, so either answer is right. */
static struct member {
    struct pd_node *node;
    struct pd_span span;
    union pd_state state;
    bool present, demoted, changed, visited;
} members[NODES], *member_by_id[2 * NODES];
static uint64_t seed;

/* How the random ranges are spread. Aliasing ones differ mostly in the high bits of their start. */
static const char *const shapes[] = {"crowded",   "sparse",  "aliasing", "whole-address-space",
                                     "one-chain", "windows", NULL};
enum { CROWDED, SPARSE, ALIASING, WHOLE, ONE_CHAIN, WINDOWS };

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
    if (shape == WINDOWS) {
        const uint64_t first = (1 << 20) + 8 * below(600);
        return (struct pd_span){first, first + 1 + below(below(2) ? 4000 : 40)};
    }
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
    for (size_t i = 0; i < NODES; i++) {
        CHECK((members[i].node = pd_node_take(&unused)) != NULL);
        member_by_id[pd_node_id(members[i].node)] = &members[i];
    }
}

static union pd_state random_state(void)
{
    return (union pd_state){.owner = (1 + below(4)) & 7, .rights = below(4) & 3};
}

static void toggle(struct member *member, int shape)
{
    if (member->present) {
        pd_index_remove(member->node);
    } else {
        member->span = random_span(shape);
        member->state = random_state();
        pd_index_insert(member->node, member->span, member->state);
        member->demoted = below(4) == 0;
        if (member->demoted)
            pd_index_demote(member->node);
    }
    member->present = !member->present;
    member->changed = true;
}

static bool mark_visited(void *ctx, struct pd_node *node, union pd_state state, struct pd_span span)
{
    (void)ctx;
    struct member *const member = member_by_id[pd_node_id(node)];
    CHECK(member->present && member->state.owner == state.owner);
    CHECK(span.start == member->span.start && span.end == member->span.end);
    member->visited = true;
    return true;
}

static bool lies(struct pd_span node, const struct pd_search *search)
{
    const struct pd_span span = search->span;
    if (search->relation == PD_COVERS)
        return node.start <= span.start && span.end <= node.end;
    if (search->relation == PD_INSIDE)
        return span.start <= node.start && node.end <= span.end;
    return node.start < span.end && span.start < node.end;
}

static struct pd_search random_search(int shape)
{
    struct pd_search search = {.span = below(50) ? random_span(shape)
                                                 : (struct pd_span){0, UINTPTR_MAX},
                               .relation = (enum pd_relation)below(3),
                               .purpose = (enum pd_purpose)below(3),
                               .visit = mark_visited};
    const union pd_state some = random_state();
    if (below(2))
        search.match =
            pd_both(PD_WHERE(owner, some.owner), PD_WHERE_BITS(rights, 1, some.rights & 1));
    return search;
}

/* Makes one random query, and returns the number of nodes that it had to find. */
static unsigned check_a_query(int shape)
{
    const struct pd_search search = random_search(shape);
    for (size_t i = 0; i < NODES; i++)
        members[i].visited = members[i].changed = false;
    const bool any = pd_index_has(search.span);
    pd_index_find(&search);

    unsigned matches = 0, overlaps = 0;
    bool unsure = false;
    for (const struct member *m = members; m < members + NODES; m++) {
        const bool match =
            m->present && lies(m->span, &search) && pd_matches(m->state, &search.match);
        const bool optional = match && m->demoted && search.purpose == PD_FOR_GET;
        if (!m->changed && !optional && m->visited != match)
            FAIL("relation %d to %#zx-%#zx: the node at %#zx-%#zx was %s", search.relation,
                 search.span.start, search.span.end, m->span.start, m->span.end,
                 match ? "missed" : "visited");
        matches += match && !m->changed && !optional;
        overlaps += m->present && !m->changed && pd_span_overlaps(m->span, search.span);
        unsure |= m->changed;
    }
    if (overlaps || !unsure)
        CHECK_EQ(any, overlaps > 0);
    return matches;
}

static void expect_sound(void)
{
    const char *const broken = pd_index_check();
    if (broken)
        FAIL("not so: %s", broken);
}

static void exercise(int shape, unsigned rounds)
{
    unsigned matches = 0, in_tree = 0;
    for (unsigned round = 0; round < rounds; round++) {
        struct member *const member = &members[below(NODES)];
        toggle(member, shape);
        in_tree += member->present && pd_is_in_tree(member->node);
        matches += check_a_query(shape);
        if (round % 100 == 0)
            expect_sound();
    }
    CHECK_OP(matches, >, rounds / 2);
    if (shape >= ONE_CHAIN)
        CHECK_OP(in_tree, >, rounds / 10);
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
    pd_index_find(&(struct pd_search){{UINTPTR_MAX, 0}, PD_COVERS, .visit = fail_if_visited});
}

static unsigned steps;

static void count_steps(enum pd_test_point point)
{
    steps += point == PD_AT_INDEX_NODE;
}

static void expect_few_steps(struct pd_search search)
{
    search.visit = fail_if_visited;
    steps = 0;
    pd_index_find(&search);
    CHECK_OP(steps, <, 100);
}

TEST(a_search_among_many_close_nodes_looks_at_few_that_it_does_not_want)
{
    enum { COUNT = 20000, START = 1 << 30, LEN = 2000000 };
    struct pd_free_nodes unused = {0};
    prepare(WINDOWS);
    for (uintptr_t i = 0; i < 2 * (uintptr_t)COUNT; i++) {
        struct pd_node *const node = pd_node_take(&unused);
        const bool second = i >= COUNT;
        const uintptr_t start = START + i % COUNT * 8;
        pd_index_insert(node, (struct pd_span){start, start + LEN},
                        (union pd_state){.owner = second ? 3 : 2});
        if (second) {
            pd_node_invalidate(node, pd_node_state(node));
            pd_index_demote(node);
        }
    }
    pd_testing.at_point = count_steps;
    const struct pd_span between = {START + 4 * COUNT + 4, START + 4 * COUNT + 4 + LEN};
    expect_few_steps((struct pd_search){between, .relation = PD_COVERS});
    expect_few_steps((struct pd_search){between, .relation = PD_INSIDE});
    expect_few_steps(
        (struct pd_search){{START + 2 * LEN, START + 3 * LEN}, .relation = PD_OVERLAPS});
    expect_few_steps((struct pd_search){between, .match = PD_WHERE(owner, 4)});
    expect_few_steps(
        (struct pd_search){between, .purpose = PD_FOR_RELEASE, .match = PD_WHERE(owner, 3)});
}

static struct pd_node *last_pair[2];

static void replace_the_last_branch(enum pd_test_point point)
{
    if (point != PD_AT_INDEX_NODE || ++steps % 50)
        return;
    const struct pd_span span = pd_node_span(last_pair[0]);
    pd_index_remove(last_pair[0]);
    pd_index_insert(last_pair[0], span, (union pd_state){.owner = 3});
}

TEST(a_walk_ends_though_a_writer_keeps_removing_the_branch_that_is_next)
{
    prepare(WINDOWS);
    for (size_t i = 0; i < NODES; i++) {
        struct member *const member = &members[i];
        *member = (struct member){
            member->node, {4096 + i, 8192}, {.owner = i < NODES - 2 ? 2 : 3}, .present = true};
        pd_index_insert(member->node, member->span, member->state);
        last_pair[i % 2] = member->node;
    }
    pd_testing.at_point = replace_the_last_branch;
    pd_index_find(&(struct pd_search){{4096, 8192}, .visit = mark_visited});
    CHECK_OP(steps, >, 2 * NODES);
    for (size_t i = 0; i < NODES; i++)
        CHECK(members[i].visited);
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
    expect_sound();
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
