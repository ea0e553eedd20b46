/* SPDX-License-Identifier: MIT */
/* Tests fork with and without libibverbs' MADV_DONTFORK marks, on kernels that need them or not. */
#include "fixture.h"
#include "shim.h"

#include <pindown/pool.h>

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PAGE = 4096, BLOCKS = 400, BLOCK_SIZE = 100 };

static char *blocks[BLOCKS];

static void make_blocks(void)
{
    for (int i = 0; i < BLOCKS; i++) {
        blocks[i] = calloc(1, BLOCK_SIZE);
        CHECK(blocks[i]);
    }
}

/* Touches the neighbours of a registered block only from inside malloc. */
static void churn_heap(void *unused)
{
    (void)unused;
    for (int i = 0; i < BLOCKS; i++)
        free(blocks[i]);
    make_blocks();
}

static void do_nothing(void *unused)
{
    (void)unused;
}

/* Returns the child's wait status. */
static int in_child(void (*work)(void *), void *argument)
{
    const pid_t child = fork();
    CHECK_OP(child, >=, 0);
    if (child == 0) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        work(argument);
        _exit(0);
    }
    int status;
    CHECK_EQ(waitpid(child, &status, 0), child);
    return status;
}

/* This asks /proc/self/smaps, which the backend does not use, so the check is independent. */
static bool is_marked(const void *addr)
{
    FILE *const smaps = fopen("/proc/self/smaps", "r");
    CHECK(smaps);
    char line[512];
    bool inside = false, marked = false;
    while (fgets(line, sizeof line, smaps)) {
        char *rest;
        const uintptr_t start = strtoumax(line, &rest, 16);
        if (*rest == '-')
            inside = start <= (uintptr_t)addr && (uintptr_t)addr < strtoumax(rest + 1, NULL, 16);
        else if (inside && strncmp(line, "VmFlags:", 8) == 0)
            marked = strstr(line, " dc");
    }
    fclose(smaps);
    return marked;
}

/* Newer versions of libibverbs ignore the request where the kernel needs no marks. */
static struct fixture open_with_marks(void)
{
    CHECK_EQ(ibv_fork_init(), 0);
    struct fixture fixture = fixture_open();
    if (!is_marked(fixture.peer))
        test_skip("this libibverbs sets no marks on this kernel");
    return fixture;
}

static void pretend_kernel_needs_marks(enum ibv_fork_status status)
{
    shim.force_fork_status = true;
    shim.fork_status = status;
}

static const char *const switches[] = {"off", "ibv_fork_init", "RDMAV_FORK_SAFE", NULL};

TEST_EACH(marks_are_found_just_when_they_are_in_use, switches)
{
    if (variant == 1)
        CHECK_EQ(ibv_fork_init(), 0);
    if (variant == 2)
        setenv("RDMAV_FORK_SAFE", "1", 1);
    struct fixture fixture = fixture_open();
    CHECK_EQ(fixture_info(&fixture).fork == PINDOWN_BACKEND_FORK_HOLES, is_marked(fixture.peer));
    /* ibv_fork_init() cannot turn the marks on once the cache is open. */
    const bool marked = is_marked(fixture.peer);
    (void)!ibv_fork_init();
    char *const buffer = map_bytes(PAGE);
    struct pindown_ref *ref;
    CHECK_OK(pindown_get(fixture.cache, buffer, PAGE, 0, &ref));
    CHECK_EQ(is_marked(buffer), marked);
    pindown_put(ref);
    fixture_close(&fixture);
}

static void use_inherited_cache(void *argument)
{
    struct fixture *const fixture = argument;
    struct pindown_ref *ref;
    CHECK_EQ(pindown_get(fixture->cache, blocks[BLOCKS / 2], BLOCK_SIZE, 0, &ref), -ECHILD);
    CHECK_OK(pindown_close(fixture->cache));
    churn_heap(NULL);
}

TEST(a_large_idle_registration_is_given_up_at_a_fork)
{
    enum { LARGE = 2 << 20 };
    struct fixture fixture = fixture_open();
    if (fixture_info(&fixture).fork != 0)
        test_skip("marks are on, or this kernel needs them");
    char *const buffer = map_bytes(LARGE);
    struct pindown_ref *ref;
    CHECK_OK(pindown_get(fixture.cache, buffer, LARGE, 0, &ref));
    pindown_put(ref);
    CHECK_EQ(fixture_stats(&fixture).regions, 1);
    CHECK_EQ(in_child(do_nothing, NULL), 0);
    CHECK_EQ(fixture_stats(&fixture).unpins, 1);
    CHECK(fixture_send(&fixture, buffer, PAGE));
    fixture_close(&fixture);
}

TEST(without_marks_the_heap_is_cached_across_a_fork)
{
    struct fixture fixture = fixture_open();
    if (fixture_info(&fixture).fork != 0)
        test_skip("marks are on, or this kernel needs them");
    make_blocks();
    struct pindown_ref *held;
    CHECK_OK(pindown_get(fixture.cache, blocks[0], BLOCK_SIZE, 0, &held));
    CHECK(fixture_send(&fixture, blocks[BLOCKS / 2], BLOCK_SIZE));
    CHECK_EQ(in_child(use_inherited_cache, &fixture), 0);
    pindown_put(held);
    CHECK(fixture_send(&fixture, blocks[0], BLOCK_SIZE));
    CHECK(fixture_send(&fixture, blocks[BLOCKS / 2], BLOCK_SIZE));
    CHECK_EQ(fixture_stats(&fixture).hits, 2);
    fixture_close(&fixture);
}

TEST(with_marks_a_used_heap_block_costs_the_child_nothing)
{
    struct fixture fixture = open_with_marks();
    make_blocks();
    CHECK(fixture_send(&fixture, blocks[BLOCKS / 2], BLOCK_SIZE));
    CHECK(fixture_send(&fixture, blocks[BLOCKS / 2], BLOCK_SIZE));
    CHECK_EQ(fixture_stats(&fixture).uncached[PINDOWN_UNCACHED_FORK], 2);
    CHECK_EQ(fixture_stats(&fixture).regions, 0);
    CHECK_EQ(in_child(use_inherited_cache, &fixture), 0);
    fixture_close(&fixture);
}

static int plain_pin(void *pd, const struct pindown_request *req, void **handle)
{
    *handle = ibv_reg_mr(pd, req->addr, req->len, 0);
    return *handle ? 0 : -errno;
}

static int plain_unpin(void *pd, void *handle)
{
    (void)pd;
    return -ibv_dereg_mr(handle);
}

TEST(control_with_marks_an_unprotected_cache_crashes_the_child)
{
    struct fixture fixture = open_with_marks();
    const struct pindown_backend unprotected = {
        .size = sizeof unprotected, .pin = plain_pin, .unpin = plain_unpin};
    CHECK_OK(pindown_close(fixture.cache));
    CHECK_OK(pindown_open(&unprotected, fixture.loop.near.pd, NULL, &fixture.cache));
    make_blocks();
    CHECK(fixture_send(&fixture, blocks[BLOCKS / 2], BLOCK_SIZE));
    const int status = in_child(churn_heap, NULL);
    CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV);
    fixture_close(&fixture);
}

struct inheritance {
    struct pindown_pool *pool;
    void *buffer;
};

static void use_inherited_pool(void *argument)
{
    const struct inheritance *const from = argument;
    CHECK_EQ(msync((void *)((uintptr_t)from->buffer / PAGE * PAGE), 1, MS_ASYNC), -1);
    churn_heap(NULL);
    void *buffer;
    CHECK_OK(pindown_pool_alloc(from->pool, BLOCK_SIZE, &buffer));
    CHECK_OK(pindown_pool_free(from->pool, from->buffer));
    struct fixture own = fixture_open();
    CHECK(fixture_send(&own, buffer, BLOCK_SIZE));
    CHECK(fixture_send(&own, buffer, BLOCK_SIZE));
    CHECK_EQ(fixture_stats(&own).hits, 1);
    pindown_pool_close(from->pool);
    fixture_close(&own);
}

TEST(with_marks_pool_memory_is_cached_and_the_child_carries_on)
{
    struct fixture fixture = open_with_marks();
    struct inheritance from;
    void *neighbour;
    make_blocks();
    CHECK_OK(pindown_pool_open(NULL, &from.pool));
    CHECK_OK(pindown_pool_alloc(from.pool, BLOCK_SIZE, &from.buffer));
    CHECK_OK(pindown_pool_alloc(from.pool, BLOCK_SIZE, &neighbour));
    struct pindown_ref *held;
    CHECK_OK(pindown_get(fixture.cache, from.buffer, BLOCK_SIZE, 0, &held));
    CHECK_EQ(in_child(use_inherited_pool, &from), 0);
    pindown_put(held);
    CHECK(fixture_send(&fixture, from.buffer, BLOCK_SIZE));
    CHECK(fixture_send(&fixture, neighbour, BLOCK_SIZE));
    CHECK_EQ(fixture_stats(&fixture).pins, 1);
    pindown_pool_close(from.pool);
    fixture_close(&fixture);
}

static const char *const huge_settings[] = {"unset", "RDMAV_HUGEPAGES_SAFE", NULL};

TEST_EACH(with_marks_part_of_a_huge_page_works_or_names_the_remedy, huge_settings)
{
    if (!getenv("TEST_HUGE_PAGES_RESERVED"))
        test_skip("no huge pages are reserved");
    if (variant)
        setenv("RDMAV_HUGEPAGES_SAFE", "1", 1);
    struct fixture fixture = open_with_marks();
    const struct pindown_pool_options options = {.size = sizeof options,
                                                 .flags = PINDOWN_POOL_HUGE_PAGES};
    struct pindown_pool *pool;
    void *buffer;
    CHECK_OK(pindown_pool_open(&options, &pool));
    CHECK_OK(pindown_pool_alloc(pool, BLOCK_SIZE, &buffer));
    struct pindown_ref *ref = NULL;
    CHECK_EQ(pindown_get(fixture.cache, buffer, BLOCK_SIZE, PINDOWN_REMOTE_READ, &ref),
             variant ? 0 : -EINVAL);
    CHECK(variant || strstr(pindown_last_error(), "RDMAV_HUGEPAGES_SAFE"));
    pindown_put(ref);
    CHECK_OK(pindown_trim(fixture.cache));

    CHECK(fixture_send(&fixture, buffer, BLOCK_SIZE));
    CHECK(fixture_send(&fixture, buffer, BLOCK_SIZE));
    CHECK_EQ(fixture_stats(&fixture).hits, 1);
    pindown_pool_close(pool);
    fixture_close(&fixture);
}

TEST(where_marks_are_needed_and_off_a_fork_invalidates)
{
    pretend_kernel_needs_marks(IBV_FORK_DISABLED);
    struct fixture fixture = fixture_open();
    CHECK_EQ(fixture_info(&fixture).fork, PINDOWN_BACKEND_FORK_MOVES);
    char *const idle = map_bytes(PAGE), *const in_use = map_bytes(PAGE);
    struct pindown_ref *held;
    CHECK_OK(pindown_get(fixture.cache, in_use, PAGE, 0, &held));
    CHECK(fixture_send(&fixture, idle, PAGE));
    CHECK(fixture_send(&fixture, idle, PAGE));
    CHECK_EQ(fixture_stats(&fixture).hits, 1);
    CHECK_EQ(pindown_ref_stale(held), 0);

    CHECK_EQ(in_child(do_nothing, NULL), 0);
    CHECK_EQ(pindown_ref_stale(held), 1);
    CHECK(fixture_send(&fixture, idle, PAGE));
    CHECK_EQ(fixture_stats(&fixture).hits, 1);
    CHECK(fixture_send(&fixture, idle, PAGE));
    CHECK_EQ(fixture_stats(&fixture).hits, 2);
    pindown_put(held);
    fixture_close(&fixture);
}

static const char *const markers[] = {"the-backend", "control-libibverbs-alone", NULL};

TEST_EACH(where_marks_are_needed_a_reused_address_is_marked, markers)
{
    pretend_kernel_needs_marks(variant ? IBV_FORK_UNNEEDED : IBV_FORK_ENABLED);
    struct fixture fixture = open_with_marks();
    char *const buffer = map_bytes(PAGE);
    struct pindown_ref *old, *ref;
    CHECK_OK(pindown_get(fixture.cache, buffer, PAGE, 0, &old));
    CHECK_EQ(munmap(buffer, PAGE), 0);
    CHECK(mmap(buffer, PAGE, PROT_READ | PROT_WRITE,
               MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == buffer);
    CHECK_OK(pindown_get(fixture.cache, buffer, PAGE, 0, &ref));
    CHECK_EQ(is_marked(buffer), !variant);
    pindown_put(old);
    pindown_put(ref);
    CHECK(!is_marked(buffer));
    fixture_close(&fixture);
}
