/* SPDX-License-Identifier: MIT */
/*
 * A node's class is the smallest granule (4 KiB, 16 KiB, 64 KiB, ...) that is at least its length.
 * It is hashed by its class and the granule in which it starts, so a node that overlaps a range
 * starts in one of the range's granules, or in the one before.
 *
 * A reader can be standing on a node when it is removed and reused in another chain. So each chain
 * ends in a mark that names its bucket, and a reader that arrives at another bucket's starts again.
 */
#include "monitor/index.h"

#include "os/lock.h"

enum { BUCKET_BITS = 22, BUCKETS = 1 << BUCKET_BITS, STRIPES = 64, CLASSES = 26, SMALLEST = 12 };
enum { FEW_GRANULES = 64 }; /* never more than there are nodes, so not worth asking */
#define END_MARK 0x80000000U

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
    int error = pd_nodes_init();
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

void pd_index_insert(struct pd_node *node, struct pd_span span, uint64_t bits)
{
    struct index *const index = get_index();
    const unsigned size_class = class_of(pd_span_len(span));
    const uint32_t bucket = bucket_of(size_class, span.start >> shift_of(size_class));
    if (!(atomic_load(&index->classes) >> size_class & 1))
        atomic_fetch_or(&index->classes, 1U << size_class);
    atomic_fetch_add(&index->population[size_class], 1);

    const uint64_t generation = atomic_load_explicit(&node->state, memory_order_relaxed);
    atomic_store_explicit(&node->start, span.start, memory_order_release);
    atomic_store_explicit(&node->end, span.end, memory_order_release);
    atomic_store_explicit(&node->state, generation | bits | PD_NODE_INDEXED, memory_order_release);

    uint32_t head = atomic_load_explicit(&index->buckets[bucket], memory_order_relaxed);
    do {
        atomic_store_explicit(&node->chain, head ? head : END_MARK | bucket, memory_order_release);
        pd_step(PD_STEP_INDEX_LINKING);
    } while (!atomic_compare_exchange_weak(&index->buckets[bucket], &head, pd_node_id(node)));
    pd_step(PD_STEP_INDEX_LINKED);
    atomic_fetch_add(&pd_index_insertions_, 1);
}

static SPECIALISED bool remove_node(struct pd_node *node, bool may_wait)
{
    struct index *const index = get_index();
    const struct pd_span span = pd_node_span(node);
    const unsigned size_class = class_of(pd_span_len(span));
    const uint32_t bucket = bucket_of(size_class, span.start >> shift_of(size_class));
    struct pd_lock *const lock = &index->stripes[bucket % STRIPES].lock;
    if (may_wait)
        pd_lock(lock);
    else if (!pd_try_lock(lock))
        return false;
    const uint64_t state = atomic_load_explicit(&node->state, memory_order_relaxed);
    atomic_store(&node->state, (state | (PD_NODE_GENERATION - 1)) + 1);

    /* The node keeps its own link, for a reader that stands on it. Only the head is contended. */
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

static SPECIALISED bool offer(const struct walk *walk, struct pd_node *node)
{
    const uint64_t state = atomic_load(&node->state);
    if (!(state & PD_NODE_INDEXED))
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
        /* 0 is a node that a signal handler's fork has wiped under us. */
        for (; (int32_t)id > 0; id = atomic_load(&pd_node_at(id)->chain)) {
            pd_step(PD_STEP_INDEX_NODE);
            if (!offer(walk, pd_node_at(id)))
                return false;
        }
    } while (id != (END_MARK | bucket));
    return true;
}

static void walk_every_node(struct walk walk, struct index *index)
{
    const uint32_t count = pd_node_count();
    for (uint32_t id = atomic_load(&index->inherited); id < count; id++)
        if (!offer(&walk, pd_node_at(id)))
            return;
}

/* The lowest class that has nodes among the bits of *classes, which it uses up; or CLASSES. */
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

static inline bool note_any(void *found, struct pd_node *node, uint64_t state, struct pd_span span)
{
    (void)node, (void)span;
    if (state & PD_NODE_LOST && !(state & PD_NODE_WATCH))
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
    /* In a child that has opened nothing yet there are no nodes, only blank ones. */
    if (atomic_load(&get_index()->inherited))
        walk_every_node(walk, get_index());
}
