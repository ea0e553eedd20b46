/* SPDX-License-Identifier: MIT */
/*
 * Tests fork, vfork, raw clone and spawn: a child keeps its memory, and changes nothing in the
 * parent's cache.
 */
#include "fixture.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static struct fixture fixture;

static char *cached_page(void)
{
    char *const page = map_apart(pages(1));
    fixture_use(&fixture, page, pages(1));
    return page;
}

static void expect_still_cached_and_monitored(char *page)
{
    CHECK(fixture_use(&fixture, page, pages(1)));
    if (fixture_info(&fixture).uses & PINDOWN_USES_EVENTS)
        raw_replace(page, pages(1));
    else
        fixture_replace(&fixture, page, pages(1));
    CHECK(!fixture_use(&fixture, page, pages(1)));
}

static void expect_no_inherited_get(char *page)
{
    struct pindown_ref *ref;
    CHECK_EQ(pindown_get(fixture.cache, page, 1, 0, &ref), -ECHILD);
}

static void expect_a_new_cache_working(int monitor)
{
    struct fixture own = {0};
    fixture_open(&own, monitor);
    fixture_expect_working(&own);
    fixture_close(&own);
}

static void churn_heap(void)
{
    void *blocks[200];
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        CHECK((blocks[i] = calloc(1 + i * i * 8, 1)));
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        free(blocks[i]);
}

TEST_EACH(a_child_has_the_neighbours_of_held_memory, all_monitors)
{
    fixture_open(&fixture, variant);
    const size_t half = pages(1) / 2;
    char *const page = memset(map(pages(1)), 'p', pages(1));
    char *const before = strdup("before"), *const block = malloc(24),
                *const after = strdup("after");
    struct pindown_ref *const page_ref = fixture_get(&fixture, page, half, PINDOWN_LOCAL_WRITE);
    struct pindown_ref *const block_ref = fixture_get(&fixture, block, 24, PINDOWN_LOCAL_WRITE);
    const pid_t child = child_start();
    if (child == 0) {
        CHECK(page[0] == 'p' && page[pages(1) - 1] == 'p');
        CHECK(strcmp(before, "before") == 0 && strcmp(after, "after") == 0);
        memset(page, 'c', pages(1));
        free(block);
        churn_heap();
        child_done();
    }
    /* These stores would move the parent off its pinned pages, if it shared them with the child. */
    fixture_check(&fixture, page_ref, page, half);
    fixture_check(&fixture, block_ref, block, 24);
    child_wait(child);
    CHECK_EQ(page[half], 'p');
    pindown_put(page_ref);
    pindown_put(block_ref);
    fixture_use(&fixture, page, half);
    fixture_close(&fixture);
    free(before);
    free(block);
    free(after);
}

TEST_EACH_FOR(two_hundred_forks_while_threads_use_the_cache, all_monitors, 200)
{
    fixture_open(&fixture, variant);
    char *const page = cached_page();
    struct pindown_ref *const held = fixture_get(&fixture, page, 1, 0);
    struct workers workers = {0};
    workers_add(&workers, 2, step_use_new_buffer, &fixture);
    for (size_t i = 0; i < rounds(200); i++) {
        const pid_t child = child_start();
        if (child == 0) {
            expect_no_inherited_get(page);
            pindown_put(held);
            CHECK_OK(pindown_invalidate(fixture.cache, page, pages(1)));
            CHECK_OK(pindown_trim(fixture.cache));
            CHECK_EQ(fixture_stats(&fixture).regions, 0);
            if (i % 2)
                CHECK_OK(pindown_close(fixture.cache));
            expect_a_new_cache_working(variant);
            map_at(page, pages(1));
            child_done();
        }
        child_wait(child);
    }
    workers_finish(&workers, 1);
    fixture_check(&fixture, held, page, pages(1));
    pindown_put(held);
    if (variant != PINDOWN_MONITOR_DISABLED)
        expect_still_cached_and_monitored(page);
    fixture_close(&fixture);
}

static void cache_again_in_descendants(char *page, int generations)
{
    for (; generations > 0; generations--) {
        const pid_t child = child_start();
        if (child != 0) {
            child_wait(child);
            return;
        }
        fixture.live = 0;
        CHECK(!fixture_use(&fixture, page, pages(1)));
        expect_still_cached_and_monitored(page);
    }
    fixture_close(&fixture);
}

TEST_EACH(a_fork_safe_cache_starts_empty_and_caches_again, caching_monitors)
{
    fixture = (struct fixture){.pins_nothing = true, .backend.flags = PINDOWN_BACKEND_FORK_SAFE};
    fixture_open(&fixture, variant);
    char *const page = cached_page();
    const pid_t parent = getpid();
    cache_again_in_descendants(page, 3);
    if (getpid() != parent)
        child_done();
    expect_still_cached_and_monitored(page);
    fixture_close(&fixture);
}

TEST_EACH(the_child_closes_and_the_parent_unmaps, caching_monitors)
{
    fixture_open(&fixture, variant);
    char *const page = cached_page();
    const pid_t child = child_start();
    if (child == 0) {
        CHECK_OK(pindown_close(fixture.cache));
        unmap(page, pages(1));
        exit(EXIT_SUCCESS);
    }
    child_wait(child);
    expect_still_cached_and_monitored(page);
    fixture_close(&fixture);
}

/* The C library knows nothing of this child, so no fork handler runs. */
static pid_t raw_fork(void)
{
    const long child = raw_syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0, 0);
    CHECK_OP(child, >=, 0);
    return (pid_t)child;
}

/* The child's copy of the descriptor keeps the userfaultfd alive, with nobody to read it. */
static void close_while_a_child_lives(int monitor, pid_t (*start)(void))
{
    fixture_open(&fixture, monitor);
    char *const page = cached_page();
    /* A userfaultfd registration follows a mapping that moves, and extends as the mapping grows. */
    char *const moved = map_apart(pages(8));
    CHECK_EQ(raw_syscall(SYS_mremap, (long)cached_page(), (long)pages(1), (long)pages(8),
                         MREMAP_MAYMOVE | MREMAP_FIXED, (long)moved, 0),
             moved);
    char *const grown = map_apart(pages(8));
    unmap(grown + pages(1), pages(7));
    fixture_use(&fixture, grown, 1);
    CHECK_EQ(raw_syscall(SYS_mremap, (long)grown, (long)pages(1), (long)pages(8), 0, 0, 0), grown);
    const pid_t child = start();
    if (child == 0)
        for (;;)
            pause();
    fixture_close(&fixture);
    raw_replace(page, pages(1));
    raw_replace(moved + pages(7), pages(1));
    raw_replace(grown + pages(7), pages(1));
    fixture_open(&fixture, monitor);
    CHECK(!fixture_use(&fixture, moved, pages(1)));
    expect_still_cached_and_monitored(moved);
    fixture_close(&fixture);
    kill(child, SIGKILL);
}

TEST_EACH(the_parent_closes_while_a_child_lives, caching_monitors)
{
    close_while_a_child_lives(variant, child_start);
}

TEST_EACH(the_parent_closes_while_a_raw_clone_lives, caching_monitors)
{
    close_while_a_child_lives(variant, raw_fork);
}

TEST_EACH(a_raw_clone_gets_no_hit_and_changes_nothing, caching_monitors)
{
    fixture_open(&fixture, variant);
    char *const page = cached_page();
    CHECK(fixture_use(&fixture, page, 1));
    const pid_t child = raw_fork();
    if (child == 0) {
        map_at(page, pages(1));
        expect_no_inherited_get(page);
        CHECK_OK(pindown_close(fixture.cache));
        child_done();
    }
    child_wait(child);
    expect_still_cached_and_monitored(page);
    fixture_close(&fixture);
}

static int replace_in_shared_memory(void *page)
{
    return mmap(page, pages(1), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
                0) != page;
}

/* Until it execs, such a child has the parent's address space, but not its descriptors. */
TEST_EACH(a_vfork_child_replaces_the_parents_pages, detecting_monitors)
{
    enum { STACK = 256 << 10 };
    fixture_open(&fixture, variant);
    char *const page = cached_page();
    const pid_t child =
        clone(replace_in_shared_memory, map(STACK) + STACK, CLONE_VM | CLONE_VFORK | SIGCHLD, page);
    CHECK_OP(child, >, 0);
    child_wait(child);
    CHECK(!fixture_use(&fixture, page, pages(1)));
    expect_still_cached_and_monitored(page);
    fixture_close(&fixture);
}

static void start_programs(void)
{
    char *const argv[] = {"sh", "-c", ":", NULL};
    /* NOLINTNEXTLINE(clang-analyzer-security.insecureAPI.vfork): the call under test */
    pid_t child = vfork();
    if (child == 0) {
        execv("/bin/sh", argv);
        _exit(127);
    }
    child_wait(child);
    CHECK_EQ(posix_spawn(&child, "/bin/sh", NULL, NULL, argv, environ), 0);
    child_wait(child);
    CHECK_EQ(system(":"), 0);
    CHECK_EQ(pclose(popen(":", "r")), 0);
}

TEST_EACH(vfork_spawn_and_system_leave_the_cache_alone, caching_monitors)
{
    fixture_open(&fixture, variant);
    char *const page = cached_page();
    struct workers workers = {0};
    workers_add(&workers, 1, step_use_new_buffer, &fixture);
    for (int i = 0; i < 3; i++)
        start_programs();
    workers_finish(&workers, 1);
    expect_still_cached_and_monitored(page);
    fixture_close(&fixture);
}

static size_t count_inheritable_descriptors(void)
{
    size_t count = 0;
    for (int fd = 0; fd < 4096; fd++)
        count += fcntl(fd, F_GETFD) == 0;
    return count;
}

TEST_EACH(no_descriptor_survives_exec, detecting_monitors)
{
    const size_t before = count_inheritable_descriptors();
    fixture_open(&fixture, variant);
    fixture_expect_working(&fixture);
    CHECK_EQ(count_inheritable_descriptors(), before);
    fixture_close(&fixture);
}

/* A daemon closes all that it inherited. Its own files then get the library's old numbers. */
TEST_EACH(a_child_reuses_the_inherited_descriptor_numbers, detecting_monitors)
{
    enum { END = 64 };
    fixture_open(&fixture, variant);
    char *const page = cached_page();
    const pid_t child = child_start();
    if (child == 0) {
        for (int fd = 3; fd < END; fd++)
            CHECK_EQ(dup2(STDOUT_FILENO, fd), fd);
        expect_no_inherited_get(page);
        CHECK_OK(pindown_close(fixture.cache));
        expect_a_new_cache_working(variant);
        for (int fd = 3; fd < END; fd++)
            CHECK_EQ(fcntl(fd, F_GETFD), 0);
        child_done();
    }
    child_wait(child);
    expect_still_cached_and_monitored(page);
    fixture_close(&fixture);
}

static void step_open_and_close(void *monitor, uint64_t *random)
{
    struct fixture own = {.pins_nothing = true};
    CHECK_OK(fixture_try_open(&own, *(const int *)monitor));
    step_use_new_buffer(&own, random);
    fixture_close(&own);
}

/*
 * Each fork happens while another thread patches libc, runs the self-test, or starts or stops the
 * monitor.
 */
TEST_EACH(forks_while_a_thread_opens_and_closes, detecting_monitors)
{
    const pid_t first = child_start();
    if (first == 0) {
        expect_a_new_cache_working(variant);
        child_done();
    }
    child_wait(first);
    struct workers workers = {0};
    workers_add(&workers, 1, step_open_and_close, &variant);
    for (size_t i = 0; i < rounds(40); i++) {
        const pid_t child = child_start();
        if (child == 0) {
            expect_a_new_cache_working(variant);
            child_done();
        }
        child_wait(child);
    }
    workers_finish(&workers, 1);
}

static int handler_monitor;

static void check_in_handler(void)
{
    fixture_expect_working(&fixture);
}

static void check_in_child_handler(void)
{
    expect_no_inherited_get((char *)&fixture);
    expect_a_new_cache_working(handler_monitor);
}

/* Handlers that are registered first run last before a fork, and first after it. */
TEST_EACH(the_programs_fork_handlers_use_the_cache, caching_monitors)
{
    handler_monitor = variant;
    CHECK_EQ(pthread_atfork(check_in_handler, check_in_handler, check_in_child_handler), 0);
    fixture_open(&fixture, variant);
    const pid_t child = child_start();
    if (child == 0)
        child_done();
    child_wait(child);
    CHECK_EQ(fixture.pins, 4);
    fixture_close(&fixture);
}
