/* SPDX-License-Identifier: MIT */
/*
 * A hash table of all nodes. A node's size class is the smallest granule (4 KiB, 16 KiB, 64 KiB,
 * ...) that is at least its length. It is hashed by its class and by the granule in which it
 * starts. So a node that overlaps a range starts in one of that range's granules, or the one
 * before.
 *
 * A reader can be standing on a node when it is removed and reused in another chain. So each chain
 * ends in a value that names its bucket, and a reader that ends up in another bucket starts again.
 */
#include "ranges/index.h"

#include "os/lock.h"
#include "os/wiped.h"

enum { BUCKET_BITS = 22, BUCKETS = 1 << BUCKET_BITS, STRIPES = 64, CLASSES = 26, SMALLEST = 12 };
/* There are always at least this many nodes, so a shorter walk need not ask for their count. */
enum { FEW_GRANULES = 64 };
#define CHAIN_END 0x80000000U

/* Each kind of walk gets its own copy, with its test and, if known, its visitor built in. */
#define SPECIALISED inline __attribute__((always_inline))

struct index {
    _Atomic uint32_t classes;   /* bit c: class c has ever had a node */
    _Atomic uint32_t inherited; /* nodes below this id were the parent's, and are blank */
    _Alignas(PD_LINE) _Atomic uint32_t population[CLASSES];
    struct {
        _Alignas(PD_LINE) struct pd_lock lock; /* for removal; nothing is taken under it */
    } stripes[STRIPES];
    _Atomic uint32_t buckets[BUCKETS]; /* 0: empty */
};

struct walk {
    struct pd_span span;
    bool must_cover;
    pd_node_visitor *visit;
    void *ctx;
};

static void *_Atomic the_index;
_Alignas(PD_LINE) _Atomic uint64_t pd_index_insertions_;

static struct index *get_index(void)
{
    return atomic_load_explicit(&the_index, memory_order_relaxed);
}

int pd_index_init(void)
{
    int error = pd_wiped_init();
    if (!error)
        error = pd_nodes_init();
    if (!error)
        error = pd_wiped_once(&the_index, sizeof(struct index));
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
    return (uint32_t)(granule + window * 0x278dde6dU) % BUCKETS;
}

/* The bucket in whose chain a node with this span lies. */
static inline uint32_t home_of(struct pd_span span)
{
    const unsigned size_class = class_of(pd_span_len(span));
    return bucket_of(size_class, span.start >> shift_of(size_class));
}

void pd_index_insert(struct pd_node *node, struct pd_span span, union pd_state state)
{
    struct index *const index = get_index();
    const unsigned size_class = class_of(pd_span_len(span));
    const uint32_t bucket = home_of(span);
    if (!(atomic_load(&index->classes) >> size_class & 1))
        atomic_fetch_or(&index->classes, 1U << size_class);
    atomic_fetch_add(&index->population[size_class], 1);

    pd_node_begin_generation(node, span, state);

    uint32_t head = atomic_load_explicit(&index->buckets[bucket], memory_order_relaxed);
    do {
        atomic_store_explicit(&node->chain, head ? head : CHAIN_END | bucket, memory_order_release);
        pd_test_point(PD_AT_INDEX_LINKING);
    } while (!atomic_compare_exchange_weak(&index->buckets[bucket], &head, pd_node_id(node)));
    pd_test_point(PD_AT_INDEX_LINKED);
    atomic_fetch_add(&pd_index_insertions_, 1);
}

static SPECIALISED bool remove_node(struct pd_node *node, bool may_wait)
{
    struct index *const index = get_index();
    const struct pd_span span = pd_node_span(node);
    const unsigned size_class = class_of(pd_span_len(span));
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
    atomic_fetch_sub(&index->population[size_class], 1);
    return true;
}

void pd_index_remove(struct pd_node *node)
{
    remove_node(node, true);
}

bool pd_index_try_remove(struct pd_node *node)
{
    return remove_node(node, false);
}

static SPECIALISED bool visit_if_wanted(const struct walk *walk, struct pd_node *node)
{
    const union pd_state state = pd_node_state(node);
    if (state.life == PD_FREE)
        return true;
    const struct pd_span span = pd_node_span(node);
    const bool wanted =
        walk->must_cover ? pd_span_covers(span, walk->span) : pd_span_overlaps(span, walk->span);
    return !wanted || walk->visit(walk->ctx, node, state, span);
}

static SPECIALISED bool walk_bucket(const struct walk *walk, struct index *index, uint32_t bucket)
{
    uint32_t id;
    do {
        id = atomic_load(&index->buckets[bucket]);
        if (!id)
            return true;
        /* A link is 0 if a signal handler has forked during the walk, and this is the child. */
        for (; (int32_t)id > 0; id = atomic_load(&pd_node_at(id)->chain)) {
            pd_test_point(PD_AT_INDEX_NODE);
            if (!visit_if_wanted(walk, pd_node_at(id)))
                return false;
        }
    } while (id != (CHAIN_END | bucket));
    return true;
}

static void walk_every_node(struct walk walk, struct index *index)
{
    const uint32_t count = pd_node_count();
    for (uint32_t id = atomic_load(&index->inherited); id < count; id++)
        if (!visit_if_wanted(&walk, pd_node_at(id)))
            return;
}

/* Takes bits off *classes up to the first class that has nodes, and returns that, or CLASSES. */
static inline unsigned next_class(struct index *index, uint32_t *classes)
{
    while (*classes) {
        const unsigned size_class = (unsigned)__builtin_ctz(*classes);
        *classes &= *classes - 1;
        if (atomic_load(&index->population[size_class]))
            return size_class;
    }
    return CLASSES;
}

static SPECIALISED bool walk_class(const struct walk *walk, struct index *index,
                                   unsigned size_class, uintptr_t last_byte)
{
    /* A node that reaches an address starts at most one granule's length below it. */
    const struct pd_span span = walk->span;
    const uintptr_t reach = walk->must_cover && span.end > span.start ? span.end : span.start;
    const uintptr_t first = reach >> shift_of(size_class);
    const uintptr_t last = last_byte >> shift_of(size_class);
    for (uintptr_t granule = first ? first - 1 : 0; granule <= last; granule++)
        if (!walk_bucket(walk, index, bucket_of(size_class, granule)))
            return false;
    return true;
}

static SPECIALISED void walk_overlaps(struct pd_span span, pd_node_visitor *visit, void *ctx)
{
    struct index *const index = get_index();
    const struct walk walk = {span, false, visit, ctx};
    if (span.start >= span.end)
        return;
    uint32_t classes = atomic_load(&index->classes);
    unsigned size_class = next_class(index, &classes);
    const size_t granules = size_class < CLASSES ? pd_span_len(span) >> shift_of(size_class) : 0;
    if (PD_UNLIKELY(granules > FEW_GRANULES) && granules > pd_node_count()) {
        walk_every_node(walk, index);
        return;
    }
    while (size_class < CLASSES && walk_class(&walk, index, size_class, span.end - 1))
        size_class = next_class(index, &classes);
}

void pd_index_overlaps(struct pd_span span, pd_node_visitor *visit, void *ctx)
{
    walk_overlaps(span, visit, ctx);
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
    walk_overlaps(span, note_any, &found);
    return found;
}

void pd_index_covers(struct pd_span span, pd_node_visitor *visit, void *ctx)
{
    struct index *const index = get_index();
    const struct walk walk = {span, true, visit, ctx};
    uint32_t classes = atomic_load(&index->classes) & ~0U << class_of(pd_span_len(span));
    for (unsigned size_class; (size_class = next_class(index, &classes)) < CLASSES;)
        if (!walk_class(&walk, index, size_class, span.start))
            return;
}

void pd_index_all(pd_node_visitor *visit, void *ctx)
{
    const struct walk walk = {{0, UINTPTR_MAX}, false, visit, ctx};
    /* A child that has opened nothing yet has only its parent's nodes, which the fork wiped. */
    if (atomic_load(&get_index()->inherited))
        walk_every_node(walk, get_index());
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
    PD_INVARIANT(found || pd_node_life(node) == PD_FREE, "the index finds every node in use");
    return NULL;
}

const char *pd_index_check(void)
{
    const struct index *const index = get_index();
    uint32_t population[CLASSES] = {0};
    for (uint32_t id = index->inherited; id < pd_node_count(); id++) {
        const struct pd_node *const node = pd_node_at(id);
        PD_CHECK(check_chain_of(node));
        if (pd_node_life(node) != PD_FREE)
            population[class_of(pd_span_len(pd_node_span(node)))]++;
    }
    /* A walk skips a class by these two. */
    for (unsigned size_class = 0; size_class < CLASSES; size_class++)
        PD_INVARIANT(index->population[size_class] == population[size_class] &&
                         (index->classes >> size_class & 1 || !population[size_class]),
                     "the index counts the nodes of each size class");
    return NULL;
}
#endif
