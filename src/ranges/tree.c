/* SPDX-License-Identifier: MIT */
/*
 * An interval tree. It is a crit-bit tree, ordered by owner, rights, start and end, whose leaves
 * are the nodes. Each branch sums up the leaves below it, so a search enters only the branches that
 * can have a match.
 *
 * Such a tree never rotates: a leaf stays below a branch for as long as both exist. So a reader
 * needs no lock, even in a signal handler that has interrupted a writer. It only has to notice when
 * a branch that it was about to enter has been removed. Each link has the branch's generation for
 * that, and the reader then starts again.
 */
#include "ranges/tree.h"

#include "os/lock.h"
#include "os/wiped.h"

enum { GROUP_BITS = 15, GROUPS = (1 << GROUP_BITS) - 1, PURPOSES = PD_FOR_RELEASE | PD_FOR_GET };
enum { KEY_WORDS = 4, MOST_DEPTH = GROUP_BITS + 64 + 64 + 23 };
_Static_assert(PD_MAX_OWNERS << 4 <= GROUPS && PD_MAX_NODES <= 1 << 23, "the bits of a key");

/* A link is a node's id, with LEAF or else with the generation in its upper half. 0: no link. */
typedef _Atomic uint64_t link_t;
#define LEAF 0x80000000U

struct summary {
    struct pd_span hull; /* the lowest start and the highest end */
    struct pd_span core; /* the highest start and the lowest end, which need not be in order */
    uint32_t traits;     /* see traits_of() */
};

/* Its node stays FREE, and lends its fields: see read_summary() and crit_bit(). */
struct branch {
    struct pd_node node;
    _Atomic uintptr_t core_start, core_end;
    link_t sides[2];
};
_Static_assert(sizeof(struct branch) <= PD_NODE_SIZE, "a branch is one node");

struct tree {
    link_t root;
    _Alignas(PD_LINE) struct pd_lock lock; /* for writers; nothing is taken under it */
    struct pd_free_nodes unused;
};
static PD_WIPED(the_tree, struct tree);

struct key {
    uint64_t words[KEY_WORDS];
};

/* The links from the root down to a leaf, of which the last is links[depth]. */
struct path {
    unsigned depth;
    link_t *links[MOST_DEPTH + 1];
};

static struct tree *get_tree(void)
{
    return pd_wiped(&the_tree);
}

static struct pd_node *node_of(uint64_t link)
{
    return pd_node_at((uint32_t)link & ~LEAF);
}

static struct branch *branch_of(uint64_t link)
{
    return (struct branch *)node_of(link);
}

/* The first bit in which the keys of the two sides differ. Only writers use it. */
static uint32_t *crit_bit(struct branch *branch)
{
    return &branch->node.link;
}

static uint32_t group_of(union pd_state state)
{
    return ((uint32_t)state.owner << 4 | state.rights) & GROUPS;
}

/* A bit for each purpose, for each bit of the group that is set, and for each that is clear. */
static uint32_t traits_of(unsigned purposes, uint32_t set, uint32_t clear)
{
    return (purposes << GROUP_BITS | set) << GROUP_BITS | clear;
}

static struct key key_of(const struct pd_node *node)
{
    const struct pd_span span = pd_node_span(node);
    return (struct key){{group_of(pd_node_state(node)), span.start, span.end, pd_node_id(node)}};
}

static unsigned side_of(const struct key *key, uint32_t bit)
{
    return key->words[bit / 64] >> (63 - bit % 64) & 1;
}

static uint32_t first_difference(struct key a, struct key b)
{
    uint32_t word = 0;
    while (word < KEY_WORDS - 1 && a.words[word] == b.words[word])
        word++;
    return 64 * word + (uint32_t)__builtin_clzll(a.words[word] ^ b.words[word]);
}

static struct summary read_summary(const struct branch *branch)
{
    return (struct summary){pd_node_span(&branch->node),
                            {atomic_load(&branch->core_start), atomic_load(&branch->core_end)},
                            atomic_load(&branch->node.chain)};
}

static struct summary summary_of(uint64_t link)
{
    if (!(link & LEAF))
        return read_summary(branch_of(link));
    const struct pd_node *const leaf = node_of(link);
    const uint32_t group = group_of(pd_node_state(leaf));
    return (struct summary){
        pd_node_span(leaf), pd_node_span(leaf),
        traits_of(atomic_load(&leaf->chain) & PURPOSES, group, GROUPS & ~group)};
}

static bool update(_Atomic uintptr_t *field, uintptr_t value)
{
    const bool changes = atomic_load_explicit(field, memory_order_relaxed) != value;
    if (changes)
        atomic_store_explicit(field, value, memory_order_release);
    return changes;
}

/*
 * Returns whether the summary has changed. A reader may see any mix of old and new fields, each of
 * which holds for the leaves that stay. The stores release, so that it also sees the generation.
 */
static bool sum_up(struct branch *branch)
{
    const struct summary a = summary_of(atomic_load(&branch->sides[0]));
    const struct summary b = summary_of(atomic_load(&branch->sides[1]));
    const struct pd_span hull = pd_span_hull(a.hull, b.hull), core = pd_span_common(a.core, b.core);
    bool changed = atomic_load(&branch->node.chain) != (a.traits | b.traits);
    if (changed)
        atomic_store(&branch->node.chain, a.traits | b.traits);
    changed |= update(&branch->node.start, hull.start);
    changed |= update(&branch->node.end, hull.end);
    changed |= update(&branch->core_start, core.start);
    changed |= update(&branch->core_end, core.end);
    return changed;
}

/* Brings the branches above links[depth] up to date. */
static void sum_up_above(const struct path *path, unsigned depth)
{
    while (depth && sum_up(branch_of(atomic_load(path->links[depth - 1]))))
        depth--;
}

/* Ends at the key's own leaf if it has one, and else at one that shares most of its first bits. */
static void descend(const struct key *key, struct path *path)
{
    link_t *link = &get_tree()->root;
    for (path->depth = 0;; path->depth++) {
        path->links[path->depth] = link;
        const uint64_t next = atomic_load(link);
        if (!next || next & LEAF)
            return;
        link = &branch_of(next)->sides[side_of(key, *crit_bit(branch_of(next)))];
    }
}

static bool add_branch(const struct pd_node *leaf)
{
    struct branch *const branch = (struct branch *)pd_node_take(&get_tree()->unused);
    if (!branch)
        return false;
    const struct key key = key_of(leaf);
    struct path path;
    descend(&key, &path);
    const uint32_t bit =
        first_difference(key, key_of(node_of(atomic_load(path.links[path.depth]))));
    unsigned depth = path.depth;
    while (depth && *crit_bit(branch_of(atomic_load(path.links[depth - 1]))) > bit)
        depth--;

    *crit_bit(branch) = bit;
    atomic_store(&branch->sides[side_of(&key, bit)], LEAF | pd_node_id(leaf));
    atomic_store(&branch->sides[!side_of(&key, bit)], atomic_load(path.links[depth]));
    sum_up(branch);
    atomic_store(path.links[depth], (uint64_t)pd_node_state(&branch->node).generation << 32 |
                                        pd_node_id(&branch->node));
    sum_up_above(&path, depth);
    return true;
}

bool pd_tree_insert(struct pd_node *node)
{
    struct tree *const tree = get_tree();
    atomic_store(&node->chain, PD_IN_TREE | PURPOSES);
    uint64_t empty = 0;
    pd_lock(&tree->lock);
    const bool inserted =
        atomic_compare_exchange_strong(&tree->root, &empty, LEAF | pd_node_id(node)) ||
        add_branch(node);
    pd_unlock(&tree->lock);
    return inserted;
}

void pd_tree_remove(const struct pd_node *node)
{
    struct tree *const tree = get_tree();
    const struct key key = key_of(node);
    struct path path;
    pd_lock(&tree->lock);
    descend(&key, &path);
    if (path.depth) {
        link_t *const above = path.links[path.depth - 1];
        struct branch *const parent = branch_of(atomic_load(above));
        atomic_store(above, atomic_load(&parent->sides[!side_of(&key, *crit_bit(parent))]));
        pd_node_end_generation(&parent->node);
        pd_node_give(&tree->unused, &parent->node);
        sum_up_above(&path, path.depth - 1);
    } else {
        atomic_store(&tree->root, 0);
    }
    pd_unlock(&tree->lock);
}

void pd_tree_demote(struct pd_node *node, unsigned purposes)
{
    const struct key key = key_of(node);
    struct path path;
    pd_lock(&get_tree()->lock);
    atomic_store(&node->chain, PD_IN_TREE | purposes);
    descend(&key, &path);
    sum_up_above(&path, path.depth);
    pd_unlock(&get_tree()->lock);
}

bool pd_tree_find(const struct pd_search *search)
{
    const uint32_t mask = group_of((union pd_state){.fields = search->match.mask});
    const uint32_t wanted = group_of((union pd_state){.fields = search->match.wanted});
    const uint32_t traits = traits_of(search->purpose, wanted, mask & ~wanted);
    uint64_t pending[MOST_DEPTH + 1];
    pending[0] = atomic_load(&get_tree()->root);
    for (size_t count = 1, steps = 0; count; steps++) {
        const uint64_t link = pending[--count];
        pd_test_point(PD_AT_INDEX_NODE);
        if (link & LEAF && !pd_visit_if_wanted(search, node_of(link)))
            return true;
        /* A side is 0 if a signal handler has forked during the walk, and this is the child. */
        if (!link || link & LEAF)
            continue;
        const struct branch *const branch = branch_of(link);
        const struct summary below = read_summary(branch);
        const uint64_t sides[] = {atomic_load(&branch->sides[0]), atomic_load(&branch->sides[1])};
        if (pd_node_state(&branch->node).generation != link >> 32) {
            if (steps > pd_node_count())
                return false;
            pending[0] = atomic_load(&get_tree()->root);
            count = 1;
        } else if ((below.traits & traits) == traits &&
                   pd_relates(search->relation == PD_INSIDE ? below.core : below.hull,
                              search->relation, search->span)) {
            pending[count++] = sides[1];
            pending[count++] = sides[0];
        }
    }
    return true;
}

#ifdef PINDOWN_TEST_POINTS
static const char *check_leaf(const struct pd_node *leaf)
{
    const struct key key = key_of(leaf);
    struct path path;
    descend(&key, &path);
    PD_INVARIANT(pd_node_life(leaf) != PD_FREE && pd_is_in_tree(leaf) &&
                     node_of(*path.links[path.depth]) == leaf,
                 "each leaf of the tree is in use, and lies where its key leads");
    return NULL;
}

const char *pd_tree_check(uint32_t leaves)
{
    uint64_t pending[MOST_DEPTH + 1] = {get_tree()->root};
    for (unsigned count = pending[0] != 0; count;) {
        const uint64_t link = pending[--count];
        if (link & LEAF) {
            PD_CHECK(check_leaf(node_of(link)));
            leaves--;
            continue;
        }
        struct branch *const branch = branch_of(link);
        PD_INVARIANT(count < MOST_DEPTH && pd_node_state(&branch->node).generation == link >> 32,
                     "the tree links only to branches that are in use");
        PD_INVARIANT(!sum_up(branch), "a branch sums up its two sides");
        pending[count++] = branch->sides[1];
        pending[count++] = branch->sides[0];
    }
    PD_INVARIANT(leaves == 0, "the tree has each node that is in no chain");
    return NULL;
}
#endif
