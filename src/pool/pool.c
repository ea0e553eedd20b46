/* SPDX-License-Identifier: MIT */
/* Which slab a buffer comes from, and when a slab goes back to the kernel. */
#include <pindown/pool.h>

#include "../os/test_points.h"
#include "state.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    ALL_ACCESS =
        PINDOWN_LOCAL_WRITE | PINDOWN_REMOTE_READ | PINDOWN_REMOTE_WRITE | PINDOWN_REMOTE_ATOMIC,
    SLABS_SEARCHED = 8, /* how many are tried for adjacent free runs before a new one is used */
};

static void list_push(struct pd_pool_link **list, struct pd_pool_link *link)
{
    *link = (struct pd_pool_link){*list, list};
    if (link->next)
        link->next->to_this = &link->next;
    *list = link;
}

static void list_remove(struct pd_pool_link *link)
{
    if (!link->to_this)
        return;
    *link->to_this = link->next;
    if (link->next)
        link->next->to_this = link->to_this;
    link->to_this = NULL;
}

static size_t round_up(size_t len, size_t unit)
{
    return (len + unit - 1) / unit * unit;
}

static size_t buffer_size_for(const struct pindown_pool *pool, size_t len)
{
    if (pd_pool_is_large(pool, len))
        return round_up(len, pool->huge ? PD_HUGE_SLAB_SIZE : pool->page_size);
    if (len >= pool->page_size)
        len = round_up(len, pool->page_size);
    const size_t index = pd_class_of(len);
    return index < PD_CLASSES ? pd_class_sizes[index] : round_up(len, PD_RUN_SIZE);
}

/* A forked child may not allocate from its parent's slabs, so its first call empties the lists. */
static void lock(struct pindown_pool *pool)
{
    pthread_mutex_lock(pool->lock);
    if (pool->room.generation != pd_registry_generation()) {
        memset(&pool->room, 0, sizeof pool->room);
        pool->room.generation = pd_registry_generation();
    }
}

/* Puts a slab in the list that fits it, after a bin came or went. */
static void relist_slab(struct pindown_pool *pool, struct pd_slab *slab)
{
    list_remove(&slab->link);
    if (slab->used_runs == 0) {
        list_push(&pool->room.empty, &slab->link);
        pool->room.empty_count++;
    } else if ((unsigned)__builtin_popcount(slab->used_runs) < slab->run_count) {
        list_push(&pool->room.slabs, &slab->link);
    }
}

static void relist_bin(struct pindown_pool *pool, struct pd_bin *bin)
{
    if (bin->used == 0 || bin->used == bin->capacity)
        list_remove(&bin->link);
    else if (!bin->link.to_this)
        list_push(&pool->room.bins[pd_class_of(bin->buffer_size)], &bin->link);
}

static struct pd_slab *take_empty_slab(struct pindown_pool *pool)
{
    struct pd_slab *const slab = (struct pd_slab *)pool->room.empty;
    list_remove(&slab->link);
    pool->room.empty_count--;
    return slab;
}

static struct pd_bin *add_bin(struct pindown_pool *pool, struct pd_slab *slab, size_t size)
{
    struct pd_bin *const bin = pd_slab_add_bin(slab, size);
    if (bin)
        relist_slab(pool, slab);
    return bin;
}

static struct pd_bin *find_room(struct pindown_pool *pool, size_t size)
{
    if (pd_pool_is_large(pool, size))
        return NULL;
    const size_t index = pd_class_of(size);
    if (index < PD_CLASSES && pool->room.bins[index])
        return (struct pd_bin *)pool->room.bins[index];
    struct pd_pool_link *link = pool->room.slabs;
    for (unsigned tries = 0; link && tries < SLABS_SEARCHED; link = link->next, tries++) {
        struct pd_bin *const bin = add_bin(pool, (struct pd_slab *)link, size);
        if (bin)
            return bin;
    }
    return pool->room.empty ? add_bin(pool, take_empty_slab(pool), size) : NULL;
}

static void *take(struct pindown_pool *pool, struct pd_bin *bin)
{
    void *const buffer = pd_bin_take(bin);
    relist_bin(pool, bin);
    pool->buffer_count++;
    return buffer;
}

/*
 * A forked child may lack the pages of an inherited slab, so the kernel can put a new slab at the
 * same addresses. The child may still free its parent's buffers there, and those must not be taken
 * for its own. So such a slab is abandoned and another is mapped.
 */
static int create_slab(struct pindown_pool *pool, size_t size, struct pd_slab **slab)
{
    const bool large = pd_pool_is_large(pool, size);
    const size_t len = large ? size : pool->slab_size;
    for (;;) {
        const int error = pd_slab_create(len, large ? 1 : len / PD_RUN_SIZE, pool->huge, slab);
        if (error)
            return error;
        lock(pool);
        const bool clash = pd_ranges_find(pool->slabs, (*slab)->range.start, (*slab)->range.end);
        pthread_mutex_unlock(pool->lock);
        if (!clash)
            return 0;
        pd_slab_abandon(*slab);
    }
}

static int take_from_new_slab(struct pindown_pool *pool, size_t size, void **buffer)
{
    struct pd_slab *slab;
    const int error = create_slab(pool, size, &slab);
    if (error)
        return error;
    pd_slab_publish(slab, pool->access);
    lock(pool);
    pd_ranges_insert(&pool->slabs, &slab->range);
    *buffer = take(pool, add_bin(pool, slab, size));
    pthread_mutex_unlock(pool->lock);
    return 0;
}

int pindown_pool_alloc(struct pindown_pool *pool, size_t len, void **buffer)
{
    if (!pool || !buffer)
        return pindown_fail(-EINVAL, "the %s is NULL", pool ? "output" : "pool");
    if (len == 0)
        return pindown_fail(-EINVAL, "a buffer cannot have length 0");
    if (len > SIZE_MAX / 2)
        return pindown_fail(-ENOMEM, "no address space holds a buffer of %zu bytes", len);
    const size_t size = buffer_size_for(pool, len);
    lock(pool);
    struct pd_bin *const bin = find_room(pool, size);
    if (bin)
        *buffer = take(pool, bin);
    pthread_mutex_unlock(pool->lock);
    return bin ? 0 : take_from_new_slab(pool, size, buffer);
}

static void retire(struct pindown_pool *pool, struct pd_slab *slab, struct pd_pool_link **retired)
{
    pd_ranges_remove(&pool->slabs, &slab->range);
    list_push(retired, &slab->link);
}

/* Adds to *retired the slabs that the caller is to destroy once it has dropped the lock. */
static void after_free(struct pindown_pool *pool, struct pd_bin *bin, struct pd_pool_link **retired)
{
    struct pd_slab *const slab = bin->slab;
    pool->buffer_count--;
    if (slab->run_count > 1 && !pd_slab_inherited(slab)) {
        relist_bin(pool, bin);
        if (bin->used == 0)
            relist_slab(pool, slab);
    } else if (slab->used_runs == 0) {
        retire(pool, slab, retired);
    }
    const size_t keep = pd_pool_spare_limit(pool);
    while (pool->room.empty_count > keep)
        retire(pool, take_empty_slab(pool), retired);
}

static void destroy_all(struct pd_pool_link *slabs)
{
    while (slabs) {
        struct pd_pool_link *const next = slabs->next;
        pd_slab_destroy((struct pd_slab *)slabs);
        slabs = next;
    }
}

int pindown_pool_free(struct pindown_pool *pool, void *buffer)
{
    if (!buffer)
        return 0;
    if (!pool)
        return pindown_fail(-EINVAL, "the pool is NULL");
    const uintptr_t at = (uintptr_t)buffer;
    struct pd_pool_link *retired = NULL;
    lock(pool);
    struct pd_slab *const slab = pd_slab_of(pd_ranges_find(pool->slabs, at, at + 1));
    struct pd_bin *const bin = slab ? pd_slab_give_back(slab, at) : NULL;
    if (bin)
        after_free(pool, bin, &retired);
    pthread_mutex_unlock(pool->lock);
    destroy_all(retired);
    if (bin)
        return 0;
    return pindown_fail(-EINVAL, "%p is %s", buffer,
                        slab ? "already free, or not the start of a buffer"
                             : "not from this pool, or already free");
}

int pindown_pool_open(const struct pindown_pool_options *options, struct pindown_pool **pool)
{
    struct pindown_pool_options known;
    const int error = pindown_read_struct("pindown_pool_options", options, sizeof known, &known);
    if (error)
        return error;
    if (!pool)
        return pindown_fail(-EINVAL, "the output is NULL");
    if (known.access & ~(uint32_t)ALL_ACCESS)
        return pindown_fail(-EINVAL, "unknown access bits %#x", known.access & ~ALL_ACCESS);
    if (known.flags & ~(uint32_t)PINDOWN_POOL_HUGE_PAGES)
        return pindown_fail(-E2BIG, "unknown pool flags %#x",
                            known.flags & ~PINDOWN_POOL_HUGE_PAGES);

    struct pindown_pool *const made =
        pd_fault(PD_FAULT_ALLOC, sizeof *made, 0) ? NULL : calloc(1, sizeof *made);
    if (!made || !(made->lock = pd_registry_pool_lock())) {
        free(made);
        return pindown_fail(-ENOMEM, "no memory for a pool");
    }
    made->access = known.access;
    made->huge = known.flags & PINDOWN_POOL_HUGE_PAGES;
    made->page_size = (size_t)sysconf(_SC_PAGESIZE);
    made->slab_size = made->huge ? PD_HUGE_SLAB_SIZE : PD_SLAB_SIZE;
    made->keep_slabs =
        known.keep_bytes / made->slab_size + (known.keep_bytes % made->slab_size != 0);
    *pool = made;
    return 0;
}

void pindown_pool_close(struct pindown_pool *pool)
{
    if (!pool)
        return;
    struct pd_pool_link *retired = NULL;
    while (pool->slabs)
        retire(pool, pd_slab_of(pool->slabs), &retired);
    destroy_all(retired);
    free(pool);
}
