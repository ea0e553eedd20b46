/* SPDX-License-Identifier: MIT */
/*
 * A hash table of all nodes. A node's size class is the smallest granule (4 KiB, 16 KiB, 64 KiB,
 * ...) that is at least its length. It is hashed by its class and by the granule in which it
 * starts. So a node that overlaps a range starts in one of that range's granules, or the one
 * before. A chain stays short: when many nodes start close together, the rest go to tree.c.
 *
 * A reader can be standing on a node when it is removed and reused in another chain. So each chain
 * ends in a value that names its bucket, and a reader that ends up in another bucket starts again.
 */
#include "ranges/index.h"

#include "os/lock.h"
#include "os/wiped.h"
#include "ranges/tree.h"

enum { BUCKET_BITS = 22, BUCKETS = 1 << BUCKET_BITS, STRIPES = 64, CLASSES = 26, SMALLEST = 12 };
enum { TREE = CLASSES, NO_CLASS }; /* the tree counts as one more class */
enum { TABLE_SHARE = 256 };        /* of RLIMIT_AS */
enum { LONG_CHAIN = 16, FEW_GRANULES = 64 };
/* A block is 512 granules of one class, or at the second level 512 blocks. */
enum { BLOCK_BITS = 9, LEVELS = 2, BLOCK_COUNTS = 1 << 18 };
#define CHAIN_END 0x80000000U

/* Each kind of walk gets its own copy, with its test and, if known, its visitor built in. */
#define SPECIALISED inline __attribute__((always_inline))

struct index {
    _Atomic uint32_t classes;   /* bit c: class c has ever had a node */
    _Atomic uint32_t inherited; /* nodes below this id were the parent's, and are blank */
    _Alignas(PD_LINE) _Atomic uint32_t population[NO_CLASS];
    struct {
        _Alignas(PD_LINE) struct pd_lock lock; /* for removal; nothing is taken under it */
    } stripes[STRIPES];
    /* The nodes in chains, by a hash of their block, so that a long walk skips the empty blocks. */
    _Atomic uint32_t in_block[BLOCK_COUNTS];
    _Atomic uint32_t buckets[]; /* 0: empty */
};

static void *_Atomic the_index;
static _Atomic uint32_t bucket_mask; /* set once, before the_index */
_Alignas(PD_LINE) _Atomic uint64_t pd_index_insertions_;

static struct index *get_index(void)
{
    return atomic_load_explicit(&the_index, memory_order_relaxed);
}

/* RLIMIT_AS also bounds the number of nodes, so a smaller table does not lengthen the chains. */
static uint32_t choose_buckets(void)
{
    const size_t most = pd_address_space_share(TABLE_SHARE) / sizeof(uint32_t);
    uint32_t count = BUCKETS, none = 0;
    while (count > most && count > BUCKETS >> 8)
        count /= 2;
    atomic_compare_exchange_strong(&bucket_mask, &none, count - 1);
    return atomic_load(&bucket_mask) + 1;
}

int pd_index_init(void)
{
    int error = pd_wiped_init();
    if (!error)
        error = pd_nodes_init();
    if (!error)
        error =
            pd_wiped_once(&the_index, sizeof(struct index) + choose_buckets() * sizeof(uint32_t));
    if (!error && !atomic_load(&get_index()->inherited))
        atomic_store(&get_index()->inherited, pd_node_count());
    return error;
}

static unsigned class_of(size_t len)
{
    const unsigned bits = len <= 1 << SMALLEST ? SMALLEST : 64 - (unsigned)__builtin_clzl(len - 1);
    const unsigned size_class = (bits - SMALLEST + 1) / 2;
    return size_class < CLASSES ? size_class : CLASSES - 1;
}

static unsigned shift_of(unsigned size_class)
{
    return SMALLEST + 2 * size_class;
}

/* Neighbouring granules get neighbouring buckets, which keeps the table's resident part small. */
static uint32_t bucket_of(unsigned size_class, uintptr_t granule)
{
    const uintptr_t window = (granule >> BUCKET_BITS) * CLASSES + size_class;
    return (uint32_t)(granule + window * 0x278dde6dU) &
           atomic_load_explicit(&bucket_mask, memory_order_relaxed);
}

/* The bucket in whose chain a node with this span lies. */
static inline uint32_t home_of(struct pd_span span)
{
    const unsigned size_class = class_of(pd_span_len(span));
    return bucket_of(size_class, span.start >> shift_of(size_class));
}

static _Atomic uint32_t *block_count(struct index *index, unsigned size_class, unsigned level,
                                     uintptr_t granule)
{
    const uintptr_t block = granule >> level * BLOCK_BITS;
    const uintptr_t window = (block / BLOCK_COUNTS * LEVELS + level) * CLASSES + size_class;
    return &index->in_block[(block + window * 0x278dde6dU) % BLOCK_COUNTS];
}

static inline void count_in_class(struct index *index, unsigned size_class, uint32_t change)
{
    if (!(atomic_load(&index->classes) >> size_class & 1))
        atomic_fetch_or(&index->classes, 1U << size_class);
    atomic_fetch_add(&index->population[size_class], change);
}

static inline void count_in_chain(struct index *index, struct pd_span span, uint32_t change)
{
    const unsigned size_class = class_of(pd_span_len(span));
    count_in_class(index, size_class, change);
    for (unsigned level = 1; level <= LEVELS; level++)
        atomic_fetch_add(block_count(index, size_class, level, span.start >> shift_of(size_class)),
                         change);
}

static bool is_long(uint32_t id)
{
    unsigned length = 0;
    while ((int32_t)id > 0 && ++length < LONG_CHAIN)
        id = atomic_load(&pd_node_at(id)->chain);
    return length == LONG_CHAIN;
}

void pd_index_insert(struct pd_node *node, struct pd_span span, union pd_state state)
{
    struct index *const index = get_index();
    const uint32_t bucket = home_of(span);
    pd_node_begin_generation(node, span, state);

    uint32_t head = atomic_load(&index->buckets[bucket]);
    if (PD_UNLIKELY(is_long(head)) && state.owner != PD_OWNER_MONITOR && pd_tree_insert(node)) {
        count_in_class(index, TREE, 1);
    } else {
        count_in_chain(index, span, 1);
        do {
            atomic_store_explicit(&node->chain, head ? head : CHAIN_END | bucket,
                                  memory_order_release);
            pd_test_point(PD_AT_INDEX_LINKING);
        } while (!atomic_compare_exchange_weak(&index->buckets[bucket], &head, pd_node_id(node)));
    }
    pd_test_point(PD_AT_INDEX_LINKED);
    atomic_fetch_add(&pd_index_insertions_, 1);
}

static SPECIALISED bool remove_from_chain(struct pd_node *node, bool may_wait)
{
    struct index *const index = get_index();
    const struct pd_span span = pd_node_span(node);
    const uint32_t bucket = home_of(span);
    struct pd_lock *const lock = &index->stripes[bucket % STRIPES].lock;
    if (may_wait)
        pd_lock(lock);
    else if (!pd_try_lock(lock))
        return false;
    pd_node_end_generation(node);

    /* The node keeps its link, for a reader that stands on it. Insertions change only the head. */
    const uint32_t next = atomic_load(&node->chain);
    uint32_t id = pd_node_id(node);
    if (!atomic_compare_exchange_strong(&index->buckets[bucket], &id, next)) {
        _Atomic uint32_t *link;
        do
            link = &pd_node_at(id)->chain;
        while ((id = atomic_load(link)) != pd_node_id(node));
        atomic_store_explicit(link, next, memory_order_release);
    }
    pd_unlock(lock);
    count_in_chain(index, span, -1U);
    return true;
}

void pd_index_remove(struct pd_node *node)
{
    if (!pd_is_in_tree(node)) {
        remove_from_chain(node, true);
        return;
    }
    pd_tree_remove(node);
    pd_node_end_generation(node);
    count_in_class(get_index(), TREE, -1U);
}

bool pd_index_try_remove(struct pd_node *node)
{
    return remove_from_chain(node, false);
}

void pd_index_demote(struct pd_node *node)
{
    if (pd_is_in_tree(node))
        pd_tree_demote(node, pd_node_life(node) == PD_LOST ? 0 : PD_FOR_RELEASE);
}

static SPECIALISED bool walk_bucket(const struct pd_search *search, struct index *index,
                                    uint32_t bucket)
{
    uint32_t id;
    do {
        id = atomic_load(&index->buckets[bucket]);
        if (!id)
            return true;
        /* A link is 0 if a signal handler has forked during the walk, and this is the child. */
        for (; (int32_t)id > 0; id = atomic_load(&pd_node_at(id)->chain)) {
            pd_test_point(PD_AT_INDEX_NODE);
            if (!pd_visit_if_wanted(search, pd_node_at(id)))
                return false;
        }
    } while (id != (CHAIN_END | bucket));
    return true;
}

static void walk_every_node(const struct pd_search *search, struct index *index)
{
    const uint32_t count = pd_node_count();
    for (uint32_t id = atomic_load(&index->inherited); id < count; id++)
        if (!pd_visit_if_wanted(search, pd_node_at(id)))
            return;
}

/* The first granule from this one on that is in no empty block, or else one past "last". */
static uintptr_t skip_empty(struct index *index, unsigned size_class, uintptr_t granule,
                            uintptr_t last)
{
    for (unsigned level = LEVELS; level && granule <= last;) {
        if (atomic_load(block_count(index, size_class, level, granule))) {
            level--;
            continue;
        }
        granule = ((granule >> level * BLOCK_BITS) + 1) << level * BLOCK_BITS;
        level = LEVELS;
    }
    return granule;
}

static __attribute__((noinline)) bool walk_blocks(struct pd_search search, unsigned size_class,
                                                  uintptr_t first, uintptr_t last)
{
    struct index *const index = get_index();
    if ((last - first) >> LEVELS * BLOCK_BITS > pd_node_count()) {
        walk_every_node(&search, index);
        return false;
    }
    for (uintptr_t granule = first;
         (granule = skip_empty(index, size_class, granule, last)) <= last;)
        do {
            if (!walk_bucket(&search, index, bucket_of(size_class, granule)))
                return false;
        } while (++granule % (1 << BLOCK_BITS) && granule <= last);
    return true;
}

static SPECIALISED bool walk_class(const struct pd_search *search, struct index *index,
                                   unsigned size_class)
{
    /* A node that reaches an address starts at most one granule's length below it. */
    const struct pd_span span = search->span;
    const bool covers = search->relation == PD_COVERS;
    const uintptr_t reach = (covers ? span.end : span.start) >> shift_of(size_class);
    const uintptr_t first = reach ? reach - 1 : 0;
    const uintptr_t last = (covers ? span.start : span.end - 1) >> shift_of(size_class);
    if (PD_UNLIKELY(last > first + FEW_GRANULES))
        return walk_blocks(*search, size_class, first, last);
    for (uintptr_t granule = first; granule <= last; granule++)
        if (!walk_bucket(search, index, bucket_of(size_class, granule)))
            return false;
    return true;
}

/* It takes a copy, so that the callers' searches can stay in registers. */
static __attribute__((noinline)) void walk_tree(struct pd_search search)
{
    if (!pd_tree_find(&search))
        walk_every_node(&search, get_index());
}

static SPECIALISED void walk(const struct pd_search *search)
{
    struct index *const index = get_index();
    if (search->span.start >= search->span.end)
        return;
    uint32_t classes = atomic_load(&index->classes);
    if (search->relation == PD_COVERS)
        classes &= ~0U << class_of(pd_span_len(search->span));
    for (; classes; classes &= classes - 1) {
        const unsigned size_class = (unsigned)__builtin_ctz(classes);
        if (!atomic_load(&index->population[size_class]))
            continue;
        if (PD_UNLIKELY(size_class == TREE))
            walk_tree(*search);
        else if (!walk_class(search, index, size_class))
            return;
    }
}

static SPECIALISED void walk_for(enum pd_relation relation, const struct pd_search *search)
{
    walk(&(struct pd_search){search->span, relation, search->purpose, search->match, search->visit,
                             search->ctx});
}

void pd_index_find(const struct pd_search *search)
{
    if (search->relation == PD_OVERLAPS)
        walk_for(PD_OVERLAPS, search);
    else if (search->relation == PD_COVERS)
        walk_for(PD_COVERS, search);
    else
        walk_for(PD_INSIDE, search);
}

static inline bool note_any(void *found, struct pd_node *node, union pd_state state,
                            struct pd_span span)
{
    (void)node, (void)span;
    if (state.life == PD_LOST && state.kind != PD_KIND_WATCH)
        return true;
    *(bool *)found = true;
    return false;
}

__attribute__((hot)) bool pd_index_has(struct pd_span span)
{
    bool found = false;
    walk(&(struct pd_search){span, PD_OVERLAPS, PD_FOR_RELEASE, {0, 0}, note_any, &found});
    return found;
}

void pd_index_all(struct pd_match match, pd_node_visitor *visit, void *ctx)
{
    const struct pd_search search = {{0, UINTPTR_MAX}, PD_OVERLAPS, PD_FOR_ANY, match, visit, ctx};
    /* A child that has opened nothing yet has only its parent's nodes, which the fork wiped. */
    if (atomic_load(&get_index()->inherited))
        walk_every_node(&search, get_index());
}

#ifdef PINDOWN_TEST_POINTS
/* A free node keeps its last range, so this also finds one that was left in its chain. */
static const char *check_chain_of(const struct pd_node *node)
{
    const uint32_t bucket = home_of(pd_node_span(node));
    uint32_t id = get_index()->buckets[bucket], length = 0;
    bool found = false;
    for (; id && id < pd_node_count(); id = pd_node_at(id)->chain) {
        const struct pd_node *const member = pd_node_at(id);
        PD_INVARIANT(++length < pd_node_count(), "a chain of the index has no loop");
        PD_INVARIANT(pd_node_life(member) != PD_FREE, "no free node is in the index");
        PD_INVARIANT(home_of(pd_node_span(member)) == bucket,
                     "a chain has only nodes that hash to its bucket");
        found |= member == node;
    }
    PD_INVARIANT(id == (CHAIN_END | bucket) || (!id && !length),
                 "a chain ends in the name of its bucket");
    PD_INVARIANT(found || pd_node_life(node) == PD_FREE || pd_is_in_tree(node),
                 "the index finds every node in use");
    return NULL;
}

static bool is_in_chain(const struct pd_node *node)
{
    return pd_node_life(node) != PD_FREE && !pd_is_in_tree(node);
}

/* To compare the counts with the nodes needs no memory: take each node out, and put it back. */
static void count_all(struct index *index, uint32_t change)
{
    for (uint32_t id = index->inherited; id < pd_node_count(); id++) {
        const struct pd_node *const node = pd_node_at(id);
        if (is_in_chain(node))
            count_in_chain(index, pd_node_span(node), change);
        else if (pd_node_life(node) != PD_FREE)
            count_in_class(index, TREE, change);
    }
}

const char *pd_index_check(void)
{
    struct index *const index = get_index();
    for (uint32_t id = index->inherited; id < pd_node_count(); id++)
        PD_CHECK(check_chain_of(pd_node_at(id)));
    const uint32_t classes = index->classes;
    uint32_t left_over = 0;
    count_all(index, -1U);
    for (unsigned size_class = 0; size_class < NO_CLASS; size_class++)
        left_over |= index->population[size_class];
    for (uint32_t id = index->inherited; id < pd_node_count(); id++) {
        const struct pd_span span = pd_node_span(pd_node_at(id));
        const unsigned size_class = class_of(pd_span_len(span));
        for (unsigned level = 1; level <= LEVELS; level++)
            left_over |= *block_count(index, size_class, level, span.start >> shift_of(size_class));
    }
    count_all(index, 1);
    PD_INVARIANT(!left_over && index->classes == classes,
                 "the index counts the nodes of each size class and each block");
    return pd_tree_check(index->population[TREE]);
}
#endif
