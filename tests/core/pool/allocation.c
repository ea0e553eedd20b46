/* SPDX-License-Identifier: MIT */
/* Tests the pool's allocator: alignment, slabs, bad arguments, threads and fork. */
#include "pools.h"

#include "pool/check.h"
#include "pool/slabs.h"
#include "support/mappings.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

static const char *const page_kinds[] = {"small-pages", "huge-pages", NULL};

static struct pd_slab_extent slab_at(const char *buffer, size_t len)
{
    struct pd_slab_extent extent = {0};
    CHECK(pd_slab_find((uintptr_t)buffer, (uintptr_t)buffer + len, &extent));
    return extent;
}

static bool in_a_slab(const void *addr)
{
    struct pd_slab_extent extent;
    return pd_slab_find((uintptr_t)addr, (uintptr_t)addr + 1, &extent);
}

struct block {
    char *at;
    size_t len;
    uint64_t tag;
};

/* Buffers start on multiples of 64, so any overlap of two of them includes a tagged byte. */
static void tag(const struct block *block, bool verify)
{
    for (size_t i = 0; i < block->len; i += 64) {
        const size_t size = block->len - i < 8 ? block->len - i : 8;
        if (verify)
            CHECK_EQ(memcmp(block->at + i, &block->tag, size), 0);
        else
            memcpy(block->at + i, &block->tag, size);
    }
}

static void churn(struct pindown_pool *pool, uint64_t seed, unsigned steps, unsigned size_bits)
{
    enum { LIVE = 300 };
    struct block blocks[LIVE] = {{0}};
    for (unsigned step = 0; step < steps + LIVE; step++) {
        struct block *const block =
            &blocks[step < steps ? test_random(&seed) % LIVE : step - steps];
        tag(block, true);
        CHECK_OK(pindown_pool_free(pool, block->at));
        CHECK_POOL(pool);
        if (step >= steps)
            continue;
        const size_t most = (size_t)2 << test_random(&seed) % size_bits;
        block->len = 1 + test_random(&seed) % most;
        block->at = allocate(pool, block->len);
        block->tag = test_random(&seed);
        CHECK_EQ((uintptr_t)block->at % (block->len < page_size() ? 64 : page_size()), 0);
        slab_at(block->at, block->len);
        tag(block, false);
        CHECK_POOL(pool);
    }
}

static bool has_a_slab(const struct mapping *mapping)
{
    if (mapping->permissions[1] != 'w' || mapping->end - mapping->start >= 1UL << 32)
        return false;
    for (uintptr_t at = mapping->start; at < mapping->end; at += SLAB / 2)
        if (in_a_slab((void *)at))
            return true;
    return false;
}

static bool any_slab(void)
{
    if (access("/proc/self/maps", R_OK) != 0)
        test_skip("no /proc");
    return count_mappings_that(has_a_slab) > 0;
}

TEST_EACH(random_buffers_are_aligned_apart_and_all_given_back, page_kinds)
{
    struct pindown_pool *const pool = open_pool((struct pindown_pool_options){.flags = variant});
    char *const first = allocate(pool, 1);
    churn(pool, 1, variant ? 3000 : 20000, variant ? 21 : 19);
    CHECK(any_slab());
    CHECK_OK(pindown_pool_free(pool, first));
    CHECK(!any_slab());
    pindown_pool_close(pool);
}

TEST(small_buffers_fill_a_slab_before_another_is_mapped)
{
    struct pindown_pool *const pool = open_pool((struct pindown_pool_options){0});
    const struct pd_slab_extent slab = slab_at(allocate(pool, 64), 64);
    CHECK_EQ(slab.end - slab.start, SLAB);
    for (int i = 1; i < SLAB / 64; i++)
        CHECK_EQ(slab_at(allocate(pool, 64), 64).start, slab.start);
    CHECK(slab_at(allocate(pool, 64), 64).start != slab.start);
    pindown_pool_close(pool);
    CHECK(!is_mapped((void *)slab.start));
    CHECK(!any_slab());
}

TEST(a_slab_has_the_rights_of_one_pool)
{
    struct pindown_pool *pools[2];
    for (uint32_t i = 0; i < 2; i++)
        pools[i] = open_pool((struct pindown_pool_options){.access = PINDOWN_REMOTE_READ << i});
    for (uint32_t i = 0; i < 200; i++) {
        const struct pd_slab_extent slab = slab_at(allocate(pools[i % 2], 5000), 5000);
        CHECK_EQ(slab.access, PINDOWN_REMOTE_READ << i % 2);
        struct pd_slab_extent none;
        CHECK(!pd_slab_find(slab.start - 1, slab.start + 1, &none));
        CHECK(!pd_slab_find(slab.end - 1, slab.end + 1, &none));
    }
    pindown_pool_close(pools[0]);
    pindown_pool_close(pools[1]);
}

static const char *const keeps[] = {"default", "three-slabs", NULL};

TEST_EACH(empty_slabs_go_back_to_the_kernel, keeps)
{
    enum { COUNT = 12 };
    struct pindown_pool *const pool =
        open_pool((struct pindown_pool_options){.keep_bytes = variant ? 3 * SLAB : 0});
    char *const large = allocate(pool, 4 * SLAB), *halves[COUNT];
    for (int i = 0; i < COUNT; i++)
        halves[i] = allocate(pool, SLAB / 2);
    int mapped = 0;
    for (int i = 0; i < COUNT; i++)
        CHECK_OK(pindown_pool_free(pool, halves[i]));
    for (int i = 0; i < COUNT; i++)
        mapped += is_mapped(halves[i]);
    CHECK_POOL(pool);
    CHECK_EQ(mapped, variant ? 6 : 2);

    CHECK_OK(pindown_pool_free(pool, large));
    CHECK(!is_mapped(large));
    for (int i = 0; i < COUNT; i++)
        mapped -= is_mapped(halves[i]);
    CHECK_EQ(mapped, variant ? 0 : 2);
    pindown_pool_close(pool);
    CHECK(!any_slab());
}

TEST(huge_slabs_are_made_of_huge_pages)
{
    struct pindown_pool *const pool =
        open_pool((struct pindown_pool_options){.flags = PINDOWN_POOL_HUGE_PAGES});
    char *const small = allocate(pool, 100), *const large = allocate(pool, HUGE_SLAB + 1);
    CHECK_EQ(slab_at(small, 100).start % HUGE_SLAB, 0);
    CHECK_EQ(slab_at(large, 1).end - (uintptr_t)large, 2 * HUGE_SLAB);
    CHECK_EQ((uintptr_t)large % HUGE_SLAB, 0);

    /* One store to a huge page makes all of it present. */
    unsigned char present;
    *large = 1;
    CHECK_EQ(mincore(large + HUGE_SLAB - page_size(), 1, &present), 0);
    if (!(present & 1) && !getenv("TEST_HUGE_PAGES_RESERVED"))
        test_skip("the kernel had no huge page to give");
    CHECK(present & 1);
    if (getenv("TEST_HUGE_PAGES_RESERVED")) /* reserved pages cannot be split */
        CHECK_EQ(mprotect(large, page_size(), PROT_READ), -1);
    pindown_pool_close(pool);
}

TEST(bad_arguments_are_refused)
{
    struct pindown_pool *pool = NULL;
    const size_t size = sizeof(struct pindown_pool_options);
    CHECK_EQ(pindown_pool_open(NULL, NULL), -EINVAL);
    CHECK_EQ(pindown_pool_open(&(struct pindown_pool_options){0}, &pool), -EINVAL);
    CHECK_EQ(pindown_pool_open(&(struct pindown_pool_options){.size = size, .access = 16}, &pool),
             -EINVAL);
    CHECK_EQ(pindown_pool_open(&(struct pindown_pool_options){.size = size, .flags = 2}, &pool),
             -E2BIG);
    CHECK(!pool);
    CHECK_OK(pindown_pool_open(NULL, &pool));
    void *buffer = NULL;
    CHECK_EQ(pindown_pool_alloc(NULL, 1, &buffer), -EINVAL);
    CHECK_EQ(pindown_pool_alloc(pool, 1, NULL), -EINVAL);
    CHECK_EQ(pindown_pool_alloc(pool, 0, &buffer), -EINVAL);
    CHECK_EQ(pindown_pool_alloc(pool, SIZE_MAX, &buffer), -ENOMEM);
    CHECK_EQ(pindown_pool_alloc(pool, SIZE_MAX / 2, &buffer), -ENOMEM);
    CHECK(!buffer);
    CHECK_OK(pindown_pool_free(pool, NULL));
    pindown_pool_close(pool);
    pindown_pool_close(NULL);
}

TEST(a_wrong_free_is_refused_and_changes_nothing)
{
    static const size_t sizes[] = {64, 192, 20480, SLAB / 2, 3 * SLAB};
    struct pindown_pool *const pool = open_pool((struct pindown_pool_options){0});
    struct pindown_pool *const other = open_pool((struct pindown_pool_options){0});
    char *const keeper = allocate(pool, 1024);
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        char *const buffer = allocate(pool, sizes[i]);
        const struct pd_slab_extent slab = slab_at(buffer, sizes[i]);
        for (char *at = (char *)slab.start; at < (char *)slab.end; at += 32)
            if (at != buffer && at != keeper)
                CHECK_EQ(pindown_pool_free(pool, at), -EINVAL);
        CHECK_EQ(pindown_pool_free(other, buffer), -EINVAL);
        CHECK_EQ(pindown_pool_free(NULL, buffer), -EINVAL);
        CHECK_OK(pindown_pool_free(pool, buffer));
        CHECK_EQ(pindown_pool_free(pool, buffer), -EINVAL);
        CHECK(strstr(pindown_last_error(), "already free"));
        CHECK_POOL(pool);
    }
    CHECK_EQ(pindown_pool_free(pool, (void *)UINTPTR_MAX), -EINVAL);
    CHECK_OK(pindown_pool_free(pool, keeper));
    CHECK(!any_slab());
    pindown_pool_close(pool);
    pindown_pool_close(other);
}

static void *churn_once(void *pool)
{
    static atomic_uint seed;
    churn(pool, atomic_fetch_add(&seed, 1), 2000, 19);
    return NULL;
}

/* Two threads on each of two pools, so that the pools' locks and the registry's are all contended.
 */
TEST(threads_share_pools_and_the_registry)
{
    enum { POOLS = 2, THREADS = 4 };
    struct pindown_pool *pools[POOLS];
    pthread_t threads[THREADS];
    for (int i = 0; i < POOLS; i++)
        pools[i] = open_pool((struct pindown_pool_options){0});
    for (int i = 0; i < THREADS; i++)
        CHECK_EQ(pthread_create(&threads[i], NULL, churn_once, pools[i % POOLS]), 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    CHECK(!any_slab());
    for (int i = 0; i < POOLS; i++)
        pindown_pool_close(pools[i]);
}

static atomic_bool stopping;

static void *churn_until_stopped(void *pool)
{
    static atomic_uint seed;
    do
        churn(pool, atomic_fetch_add(&seed, 1), 500, 12 + 6 * (seed % 2));
    while (!atomic_load(&stopping));
    return NULL;
}

static void expect_success(pid_t child)
{
    int status;
    CHECK_EQ(waitpid(child, &status, 0), child);
    CHECK_EQ(status, 0);
}

TEST(threads_share_a_pool_while_children_are_forked)
{
    enum { THREADS = 3 };
    struct pindown_pool *const pool = open_pool((struct pindown_pool_options){0});
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        CHECK_EQ(pthread_create(&threads[i], NULL, churn_until_stopped, pool), 0);
    for (int i = 0; i < 100; i++) {
        const pid_t child = fork();
        if (child == 0) {
            churn(pool, 7, 20, 18);
            pindown_pool_close(pool);
            _exit(0);
        }
        expect_success(child);
    }
    atomic_store(&stopping, true);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    CHECK(!any_slab());
    pindown_pool_close(pool);
}

static void use_pool_with_holes(struct pindown_pool *pool, char *const *missing, char *kept)
{
    if (is_mapped(missing[0]))
        _exit(77);
    CHECK(!in_a_slab(missing[0]));
    CHECK_POOL(pool);
    char *const stranger = mmap(missing[1], SLAB, PROT_READ | PROT_WRITE,
                                MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    CHECK(stranger == missing[1]);
    /* The kernel tends to put the next slabs in the other hole, which the pool must not reuse. */
    char *own[8];
    for (int i = 0; i < 8; i++) {
        own[i] = allocate(pool, i ? SLAB : 64);
        *own[i] = 1;
        CHECK(own[i] != missing[0]);
        CHECK_POOL(pool);
    }
    CHECK_OK(pindown_pool_free(pool, missing[0]));
    CHECK_OK(pindown_pool_free(pool, missing[1]));
    for (int i = 0; i < 8; i++)
        CHECK_OK(pindown_pool_free(pool, own[i]));
    CHECK_POOL(pool);
    CHECK_EQ(strcmp(kept, "inherited"), 0);
    pindown_pool_close(pool);
    CHECK(is_mapped(stranger));
    _exit(0);
}

TEST(a_child_neither_uses_nor_unmaps_slabs_that_it_lacks)
{
    struct pindown_pool *const pool = open_pool((struct pindown_pool_options){0});
    char *const missing[] = {allocate(pool, 64), allocate(pool, SLAB)};
    char *const kept = allocate(pool, SLAB);
    memcpy(kept, "inherited", sizeof "inherited");
    for (int i = 0; i < 2; i++)
        CHECK_EQ(madvise(missing[i], SLAB, MADV_DONTFORK), 0);
    const pid_t child = fork();
    if (child == 0)
        use_pool_with_holes(pool, missing, kept);
    int status;
    CHECK_EQ(waitpid(child, &status, 0), child);
    if (WIFEXITED(status) && WEXITSTATUS(status) == 77)
        test_skip("MADV_DONTFORK has no effect here");
    CHECK_EQ(status, 0);
    pindown_pool_close(pool);
}
