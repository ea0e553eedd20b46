/* SPDX-License-Identifier: MIT */
/* Breaks each invariant of a pool in turn, to show that the checker notices it. */
#include "pools.h"

#include "pool/check.h"
#include "pool/state.h"

#include <string.h>

/* A pool with a slab in each state. */
struct fixture {
    struct pindown_pool *pool;
    struct pd_slab *full, *partial, *empty, *large;
    struct pd_bin *small; /* in the partial slab, with three buffers of 192 bytes */
};

static struct pd_slab *slab_at(const struct pindown_pool *pool, const char *buffer)
{
    return pd_slab_of(pd_ranges_find(pool->slabs, (uintptr_t)buffer, (uintptr_t)buffer + 1));
}

static struct fixture open_fixture(void)
{
    struct fixture f = {0};
    f.pool = open_pool((struct pindown_pool_options){.keep_bytes = 2 * SLAB});
    char *halves[6];
    for (int i = 0; i < 6; i++)
        halves[i] = allocate(f.pool, SLAB / 2);
    f.full = slab_at(f.pool, halves[0]);
    f.empty = slab_at(f.pool, halves[2]);
    f.large = slab_at(f.pool, allocate(f.pool, SLAB));
    for (int i = 0; i < 3; i++)
        f.partial = slab_at(f.pool, allocate(f.pool, 192));
    f.small = &f.partial->bins[0];
    for (int i = 2; i < 6; i++)
        CHECK_OK(pindown_pool_free(f.pool, halves[i]));
    return f;
}

/* Saves a variable, corrupts it, expects the checker to say so, and puts the old value back. */
#define PLANT(f, variable, value, expected)                                                        \
    do {                                                                                           \
        const __typeof__(variable) saved = (variable);                                             \
        (variable) = (value);                                                                      \
        const char *const broken = pd_pool_check((f).pool);                                        \
        if (!broken || !strstr(broken, expected))                                                  \
            FAIL("%s = %s: %s", #variable, #value, broken ? broken : "not noticed");               \
        (variable) = saved;                                                                        \
        CHECK_POOL((f).pool);                                                                      \
    } while (0)

TEST(the_checker_notices_a_corrupt_tree)
{
    const struct fixture f = open_fixture();
    PLANT(f, f.full->range.end, f.full->range.start, "are empty, overlap");
    PLANT(f, f.full->range.low, f.pool->slabs, "out of order");
    PLANT(f, f.full->listing.range.high, &f.full->listing.range, "out of order");
    PLANT(f, f.full->listing.range.end, f.full->range.end - 1, "the registry lacks");
    PLANT(f, f.full->listing.access, PINDOWN_REMOTE_WRITE, "the registry lacks");

    struct pd_range_node parent = {.start = 1, .end = 2}, child = {.start = 2, .end = 3};
    while (pd_range_priority(&child) <= pd_range_priority(&parent))
        child.start = child.end++;
    parent.high = &child;
    PLANT(f, f.pool->slabs, &parent, "higher priority");
    pindown_pool_close(f.pool);
}

TEST(the_checker_notices_a_corrupt_slab_or_bin)
{
    const struct fixture f = open_fixture();
    PLANT(f, f.full->run_count, 3, "neither cut into runs");
    PLANT(f, f.large->used_runs, 0, "neither cut into runs");
    PLANT(f, f.partial->used_runs, 3, "used runs");
    PLANT(f, f.small->used, 2, "differs from its bitmap");
    PLANT(f, f.empty->bins[0].taken[0], 1, "differs from its bitmap");
    PLANT(f, f.small->slab, f.full, "do not fit together");
    PLANT(f, f.small->buffer_size, 200, "do not fit together");
    PLANT(f, f.small->capacity, 400, "do not fit together");
    PLANT(f, f.small->runs, 2, "do not fit together");
    PLANT(f, f.full->bins[2].runs, 4, "do not fit together");
    PLANT(f, f.large->bins[0].buffer_size, 2 * SLAB, "do not fit together");
    PLANT(f, f.full->bins[0].taken[0], 2, "past its end");
    const struct pd_bin inside_another = {.slab = f.full,
                                          .buffer_size = PD_RUN_SIZE,
                                          .runs = 2,
                                          .capacity = 1,
                                          .used = 1,
                                          .taken = {1}};
    PLANT(f, f.full->bins[1], inside_another, "share a run");
    pindown_pool_close(f.pool);
}

TEST(the_checker_notices_a_corrupt_list_or_counter)
{
    const struct fixture f = open_fixture();
    struct pd_pool_link **const bins = &f.pool->room.bins[pd_class_of(192)];
    PLANT(f, f.small->link.to_this, NULL, "a bin is linked");
    PLANT(f, f.full->bins[0].link.to_this, bins, "a bin is linked");
    PLANT(f, f.empty->link.to_this, NULL, "a slab is linked");
    PLANT(f, f.full->link.to_this, &f.pool->room.slabs, "a slab is linked");
    PLANT(f, f.small->link.next, &f.small->link, "point back");
    PLANT(f, f.small->link.to_this, bins + 1, "point back");
    PLANT(f, f.partial->generation, f.partial->generation + 1, "does not belong");
    PLANT(f, *bins, NULL, "a list lacks");
    PLANT(f, f.pool->room.slabs, NULL, "a list lacks");
    PLANT(f, f.pool->room.empty, NULL, "a list lacks");
    PLANT(f, f.pool->room.empty_count, 1, "count of empty slabs");
    PLANT(f, f.pool->keep_slabs, 1, "more empty slabs");
    PLANT(f, f.pool->buffer_count, 5, "count of buffers");

    /* The bin stays whole and well linked, but is in the list of another size. */
    struct pd_bin resized = *f.small;
    resized.buffer_size = 256;
    resized.capacity = PD_RUN_SIZE / 256;
    PLANT(f, *f.small, resized, "does not belong");
    pindown_pool_close(f.pool);
}
