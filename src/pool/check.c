/* SPDX-License-Identifier: MIT */
/* What holds for a pool whenever its lock is free. Each message names one broken invariant. */
#include "check.h"

#include "../os/test_points.h"

#ifdef PINDOWN_TEST_POINTS
#include "slabs.h"
#include "state.h"

/* What a walk of the pool's slabs has counted, to compare with its counters and lists. */
struct totals {
    size_t buffers;
    size_t partial_bins[PD_CLASSES], partial_slabs, empty_slabs;
};

/* The ranges must lie in [start, end). The bounds narrow at each level, so a cycle is found too. */
/* NOLINTNEXTLINE(misc-no-recursion): a treap is shallow */
static const char *check_tree(const struct pd_range_node *node, uintptr_t start, uintptr_t end,
                              uint64_t parent_priority)
{
    if (!node)
        return NULL;
    if (node->start < start || node->start >= node->end || node->end > end)
        return "the ranges of a tree are empty, overlap or are out of order";
    const uint64_t priority = pd_range_priority(node);
    if (priority > parent_priority)
        return "a range has a higher priority than its parent";
    PD_CHECK(check_tree(node->low, start, node->start, priority));
    return check_tree(node->high, node->end, end, priority);
}

static const char *check_ranges(const struct pd_range_node *root)
{
    return check_tree(root, 0, UINTPTR_MAX, UINT64_MAX);
}

static bool is_partial_bin(const struct pd_bin *bin)
{
    return bin->used > 0 && bin->used < bin->capacity;
}

static bool is_partial_slab(const struct pd_slab *slab)
{
    return slab->used_runs != 0 && (unsigned)__builtin_popcount(slab->used_runs) < slab->run_count;
}

static bool has_valid_shape(const struct pd_slab *slab, unsigned first_run)
{
    const struct pd_bin *const bin = &slab->bins[first_run];
    const size_t size = bin->buffer_size, index = pd_class_of(size);
    if (slab->run_count == 1)
        return size == slab->range.end - slab->range.start && bin->capacity == 1 && bin->runs == 1;
    if (index < PD_CLASSES)
        return size == pd_class_sizes[index] && bin->capacity == PD_RUN_SIZE / size &&
               bin->runs == UINT32_C(1) << first_run;
    const size_t count = size / PD_RUN_SIZE;
    return size % PD_RUN_SIZE == 0 && first_run + count <= slab->run_count && bin->capacity == 1 &&
           bin->runs == ((UINT64_C(1) << count) - 1) << first_run;
}

/* Of a bin with no buffers, only the count, the bitmap and the link have a meaning. */
static const char *check_bin(const struct pd_slab *slab, unsigned first_run)
{
    const struct pd_bin *const bin = &slab->bins[first_run];
    size_t taken = 0, end = 0;
    for (size_t word = 0; word < sizeof bin->taken / sizeof *bin->taken; word++) {
        if (!bin->taken[word])
            continue;
        taken += (size_t)__builtin_popcountll(bin->taken[word]);
        end = 64 * (word + 1) - (size_t)__builtin_clzll(bin->taken[word]);
    }
    if (taken != bin->used)
        return "a bin's count differs from its bitmap";
    if (bin->used && (bin->slab != slab || !has_valid_shape(slab, first_run)))
        return "a bin's slab, size, capacity and runs do not fit together";
    if (end > bin->capacity)
        return "a bin has a buffer past its end";
    if (!pd_slab_inherited(slab) && (bin->link.to_this != NULL) != is_partial_bin(bin))
        return "a bin is linked and not partly used, or the reverse";
    return NULL;
}

static const char *check_bins(const struct pd_slab *slab, struct totals *totals)
{
    uint32_t runs = 0;
    for (unsigned run = 0; run < slab->run_count; run++) {
        const struct pd_bin *const bin = &slab->bins[run];
        PD_CHECK(check_bin(slab, run));
        if (!bin->used)
            continue;
        if (runs & bin->runs)
            return "two bins share a run";
        runs |= bin->runs;
        totals->buffers += bin->used;
        if (is_partial_bin(bin) && !pd_slab_inherited(slab))
            totals->partial_bins[pd_class_of(bin->buffer_size)]++;
    }
    return runs == slab->used_runs ? NULL : "a slab's used runs are not those of its bins";
}

static bool is_published(const struct pindown_pool *pool, const struct pd_slab *slab)
{
    struct pd_slab_extent extent;
    return pd_slab_find(slab->range.start, slab->range.end, &extent) &&
           extent.start == slab->range.start && extent.end == slab->range.end &&
           extent.access == pool->access;
}

static const char *check_slab(const struct pindown_pool *pool, const struct pd_slab *slab,
                              struct totals *totals)
{
    const size_t len = slab->range.end - slab->range.start;
    if (slab->run_count == 1 ? !pd_pool_is_large(pool, len) || !slab->used_runs
                             : len != pool->slab_size || slab->run_count != len / PD_RUN_SIZE)
        return "a slab is neither cut into runs nor filled by one large buffer";
    PD_CHECK(check_bins(slab, totals));
    /* An inherited slab is in no list and not in the registry, and its links are left stale. */
    if (pd_slab_inherited(slab))
        return NULL;
    if (!is_published(pool, slab))
        return "the registry lacks a slab, or has it with another range or other rights";
    totals->partial_slabs += is_partial_slab(slab);
    totals->empty_slabs += !slab->used_runs;
    if ((slab->link.to_this != NULL) != (is_partial_slab(slab) || !slab->used_runs))
        return "a slab is linked and has no free run, or the reverse";
    return NULL;
}

/* NOLINTNEXTLINE(misc-no-recursion): a treap is shallow */
static const char *check_slabs(const struct pindown_pool *pool, struct pd_range_node *node,
                               struct totals *totals)
{
    if (!node)
        return NULL;
    PD_CHECK(check_slab(pool, pd_slab_of(node), totals));
    PD_CHECK(check_slabs(pool, node->low, totals));
    return check_slabs(pool, node->high, totals);
}

static bool owns(const struct pindown_pool *pool, const struct pd_slab *slab)
{
    return !pd_slab_inherited(slab) &&
           pd_ranges_find(pool->slabs, slab->range.start, slab->range.end) == &slab->range;
}

static bool belongs_in(const struct pindown_pool *pool, struct pd_pool_link *const *list,
                       const struct pd_pool_link *link)
{
    if (list == &pool->room.slabs || list == &pool->room.empty) {
        const struct pd_slab *const slab = (const struct pd_slab *)link;
        return owns(pool, slab) &&
               (list == &pool->room.empty ? !slab->used_runs : is_partial_slab(slab));
    }
    const struct pd_bin *const bin = (const struct pd_bin *)link;
    return owns(pool, bin->slab) && list == &pool->room.bins[pd_class_of(bin->buffer_size)];
}

static const char *check_list(const struct pindown_pool *pool, struct pd_pool_link *const *list,
                              size_t expected)
{
    size_t count = 0;
    for (struct pd_pool_link *const *at = list; *at; at = &(*at)->next, count++) {
        if ((*at)->to_this != at)
            return "a link does not point back to the one before it";
        if (!belongs_in(pool, list, *at))
            return "a list has a slab or bin that does not belong in it";
    }
    return count == expected ? NULL : "a list lacks a slab or bin that belongs in it";
}

static const char *check_room(const struct pindown_pool *pool, const struct totals *totals)
{
    /* In a forked child, the lists are the parent's until the first call empties them. */
    if (pool->room.generation != pd_registry_generation())
        return NULL;
    PD_CHECK(check_list(pool, &pool->room.slabs, totals->partial_slabs));
    PD_CHECK(check_list(pool, &pool->room.empty, totals->empty_slabs));
    for (size_t i = 0; i < PD_CLASSES; i++)
        PD_CHECK(check_list(pool, &pool->room.bins[i], totals->partial_bins[i]));
    if (pool->room.empty_count != totals->empty_slabs)
        return "the count of empty slabs is wrong";
    if (totals->empty_slabs > pd_pool_spare_limit(pool))
        return "more empty slabs are kept than the limit allows";
    return NULL;
}

static const char *check_pool(const struct pindown_pool *pool)
{
    struct totals totals = {0};
    PD_CHECK(check_ranges(pool->slabs));
    PD_CHECK(pd_registry_inspect(check_ranges));
    PD_CHECK(check_slabs(pool, pool->slabs, &totals));
    if (totals.buffers != pool->buffer_count)
        return "the count of buffers is wrong";
    return check_room(pool, &totals);
}

/* It takes the registry's lock inside the pool's, which is the order of the fork handler. */
const char *pd_pool_check(struct pindown_pool *pool)
{
    pthread_mutex_lock(pool->lock);
    const char *const broken = check_pool(pool);
    pthread_mutex_unlock(pool->lock);
    return broken;
}
#endif
