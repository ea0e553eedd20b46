/* SPDX-License-Identifier: MIT */
/* Tests that what a program could do before it had a cache still works with one. */
#include "fixture.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static struct fixture fixture;

/*
 * Of three untouched pages, this reads the first, writes the second, and has the kernel fill the
 * third.
 */
static void touch_three_pages(char *untouched)
{
    CHECK_EQ(*(volatile char *)untouched, 0);
    *(volatile char *)(untouched + pages(1)) = 1;
    int ends[2];
    CHECK(pipe(ends) == 0 && write(ends[1], "x", 1) == 1);
    CHECK_EQ(read(ends[0], untouched + pages(2), 1), 1);
    CHECK_EQ(untouched[pages(2)], 'x');
    close(ends[0]);
    close(ends[1]);
}

TEST_EACH(untouched_and_grown_pages_of_a_monitored_mapping_work, detecting_monitors)
{
    fixture_open(&fixture, variant);
    char *const array = map_apart(pages(8));
    unmap(array + pages(4), pages(4));
    fixture_use(&fixture, array, 8);
    touch_three_pages(array + pages(1));
    CHECK(mremap(array, pages(4), pages(8), 0) == array);
    touch_three_pages(array + pages(4));
    CHECK_EQ(madvise(array, pages(8), MADV_DONTNEED), 0);
    touch_three_pages(array);
    char *const moved = mremap(array, pages(8), pages(64), MREMAP_MAYMOVE);
    CHECK(moved != MAP_FAILED && moved != array);
    touch_three_pages(moved + pages(60));
    CHECK(!fixture_use(&fixture, moved, pages(8)));
    CHECK(fixture_use(&fixture, moved, pages(8)));
    fixture_close(&fixture);
}

static __attribute__((noinline)) void use_deep_in_the_stack(void)
{
    char deep[1 << 20];
    for (size_t at = sizeof deep; at > 0; at -= 1024)
        *(volatile char *)&deep[at - 1] = 1;
    fixture_use(&fixture, deep, 8);
    CHECK(fixture_use(&fixture, deep, 8));
}

TEST_EACH(a_monitored_stack_and_heap_still_grow, detecting_monitors)
{
    fixture_open(&fixture, variant);
    char local[8], *const block = malloc(8);
    fixture_use(&fixture, local, 8);
    fixture_use(&fixture, block, 8);
    use_deep_in_the_stack();
    void *blocks[40];
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        CHECK((blocks[i] = calloc(1, pages(3))));
        touch_three_pages(blocks[i]);
    }
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        free(blocks[i]);
    free(block);
    fixture_close(&fixture);
}

/* mremap() takes only one mapping, and a userfaultfd registration keeps mappings from merging. */
TEST_EACH(a_mapping_that_was_extended_by_mmap_can_be_remapped, detecting_monitors)
{
    fixture_open(&fixture, variant);
    char *const array = map_apart(pages(4));
    unmap(array + pages(2), pages(2));
    fixture_use(&fixture, array, 8);
    map_at(array + pages(2), pages(2));
    /* Only a hook can unregister the range in time. The manual states this limit. */
    const bool remapped = mremap(array, pages(4), pages(64), MREMAP_MAYMOVE) != MAP_FAILED;
    CHECK_EQ(remapped, (fixture_info(&fixture).uses & PINDOWN_USES_HOOKS) != 0);
    fixture_close(&fixture);
}

/* Allocators unmap a range and then map it again, in the belief that it is still free. */
TEST_EACH(a_hole_that_the_program_makes_stays_free, detecting_monitors)
{
    fixture_open(&fixture, variant);
    for (size_t count = 1; count <= 1024; count *= 2) {
        char *const array = map(pages(count));
        madvise(array, pages(count), MADV_NOHUGEPAGE);
        for (size_t i = 0; i < count; i += 8)
            fixture_use(&fixture, array + pages(i), 8);
        unmap(array, pages(count));
        CHECK(mmap(array, pages(count), PROT_NONE,
                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == array);
    }
    fixture_close(&fixture);
}

static void *expect_working(void *unused)
{
    fixture_expect_working(&fixture);
    return unused;
}

static void *use_own_stack(void *unused)
{
    char local[8];
    fixture_use(&fixture, local, 8);
    return unused;
}

/* An ending thread discards its stack with all signals blocked, and a detached one unmaps it. */
TEST_EACH(threads_with_monitored_stacks_end, detecting_monitors)
{
    fixture_open(&fixture, variant);
    const size_t threads = count_threads();
    for (int i = 0; i < 20; i++) {
        const pthread_t thread = thread_start(use_own_stack, NULL);
        if (i % 2)
            thread_join(thread);
        else
            pthread_detach(thread);
        expect_threads(threads);
    }
    fixture_expect_working(&fixture);
    fixture_close(&fixture);
}

static void *open_and_check(void *monitor)
{
    fixture_open(&fixture, *(const int *)monitor);
    expect_working(NULL);
    fixture_close(&fixture);
    return NULL;
}

TEST_EACH(a_thread_with_a_small_stack_opens_a_cache, detecting_monitors)
{
    const size_t least = (size_t)sysconf(_SC_THREAD_STACK_MIN);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    CHECK_EQ(pthread_attr_setstacksize(&attributes, least + (32 << 10)), 0);
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, &attributes, open_and_check, &variant), 0);
    thread_join(thread);
}

static pthread_t first_thread;

static void *outlive_the_first_thread(void *monitor)
{
    thread_join(first_thread);
    usleep(20000); /* the join returns before the kernel has taken the thread's memory map away */
    if (fixture.cache)
        fixture_expect_working(&fixture);
    else
        open_and_check(monitor);
    exit(EXIT_SUCCESS);
}

static void end_the_first_thread(int monitor)
{
#ifndef __GLIBC__
    test_skip("in a forked child of musl 1.2.3, nothing can join the first thread");
#endif
    static int kept;
    kept = monitor;
    first_thread = pthread_self();
    thread_start(outlive_the_first_thread, &kept);
    pthread_exit(NULL);
}

/* Once the first thread has ended, /proc/self describes a thread that has no memory map. */
TEST_EACH(an_open_after_the_first_thread_has_ended, detecting_monitors)
{
    end_the_first_thread(variant);
}

TEST_EACH(a_cache_outlives_the_thread_that_opened_it, detecting_monitors)
{
    fixture_open(&fixture, variant);
    fixture_expect_working(&fixture);
    end_the_first_thread(variant);
}

static void read_handlers(struct sigaction handlers[NSIG], sigset_t *mask)
{
    for (int number = 1; number < NSIG; number++)
        sigaction(number, NULL, &handlers[number]);
    pthread_sigmask(SIG_BLOCK, NULL, mask);
}

static size_t count_variables(void)
{
    size_t count = 0;
    while (environ[count])
        count++;
    return count;
}

static bool is_writable_code(const struct mapping *mapping)
{
    return strncmp(mapping->permissions, "rwx", 3) == 0;
}

TEST_EACH(the_process_looks_the_same_but_for_one_thread, all_monitors)
{
    struct sigaction before[NSIG] = {0}, after[NSIG] = {0};
    sigset_t mask_before, mask_after;
    read_handlers(before, &mask_before);
    const size_t variables = count_variables(), descriptors = count_descriptors();
    const size_t writable_code = count_mappings_that(is_writable_code);
    fixture.pins_nothing = true;
    fixture_open(&fixture, variant);
    fixture_expect_working(&fixture);
    expect_threads(fixture_info(&fixture).uses & PINDOWN_USES_EVENTS ? 2 : 1);
    read_handlers(after, &mask_after);
    for (int number = 1; number < NSIG; number++) {
        CHECK(before[number].sa_handler == after[number].sa_handler);
        CHECK_EQ(sigismember(&mask_before, number), sigismember(&mask_after, number));
    }
    CHECK_EQ(count_variables(), variables);
    CHECK_EQ(count_mappings_that(is_writable_code), writable_code);
    CHECK(waitpid(-1, NULL, WNOHANG | __WALL) == -1 && errno == ECHILD);
    fixture_close(&fixture);
    expect_threads(1);
    CHECK_EQ(count_descriptors(), descriptors);
}

TEST_EACH(nothing_is_printed_unasked, all_monitors)
{
    const int output = memfd_create("output", 0);
    const pid_t child = child_start();
    if (child == 0) {
        unsetenv("PINDOWN_LOG");
        CHECK(dup2(output, STDOUT_FILENO) >= 0 && dup2(output, STDERR_FILENO) >= 0);
        fixture_open(&fixture, variant);
        fixture_expect_working(&fixture);
        struct pindown_ref *ref;
        CHECK_EQ(pindown_get(fixture.cache, NULL, 0, 0, &ref), -EINVAL);
        exit(EXIT_SUCCESS);
    }
    child_wait(child);
    CHECK_EQ(lseek(output, 0, SEEK_END), 0);
}

/* A daemon closes the first three descriptors, and counts on getting them back from open(). */
TEST_EACH(the_standard_descriptors_are_left_free, detecting_monitors)
{
    close(STDIN_FILENO);
    fixture.pins_nothing = true;
    fixture_open(&fixture, variant);
    fixture_expect_working(&fixture);
    CHECK_EQ(open("/dev/null", O_RDONLY), STDIN_FILENO);
    fixture_close(&fixture);
}

/* Closing descriptors that are not its own is the program's fault, but it costs only hits. */
TEST_EACH(the_program_closes_the_monitors_descriptors, detecting_monitors)
{
    enum { FIRST = 100, END = FIRST + 16 };
    fixture.device = pinned_open(PINDOWN_MONITOR_DISABLED);
    const int own = memfd_create("own", 0);
    while (dup(own) < FIRST - 1) {
    }
    fixture_open(&fixture, variant);
    char *const page = map_apart(pages(1));
    fixture_use(&fixture, page, 8);
    for (int fd = FIRST; fd < END; fd++)
        CHECK_EQ(dup2(own, fd), fd);
    for (int round = 0; round < 3; round++) {
        map_at(page, pages(1));
        fixture_use(&fixture, page, 8);
    }
    fixture_close(&fixture);
    for (int fd = FIRST; fd < END; fd++)
        CHECK_EQ(fcntl(fd, F_GETFD), 0);
    CHECK_EQ(lseek(own, 0, SEEK_END), 0);
}

/* The C library makes every thread change its ids, by a signal, and waits for all of them. */
TEST_EACH(setuid_returns_and_the_cache_goes_on, detecting_monitors)
{
    fixture_open(&fixture, variant);
    CHECK_EQ(setuid(getuid()), 0);
    become_ordinary_user();
    fixture_expect_working(&fixture);
    fixture_close(&fixture);
}

static void lock_all(void)
{
    const size_t reserved = (size_t)1 << 30;
    void *const room = mmap(NULL, reserved, PROT_NONE, ANONYMOUS | MAP_LOCKED, -1, 0);
    if (room == MAP_FAILED)
        test_skip("the lock limit is too small");
    unmap(room, reserved);
    if (mlockall(MCL_CURRENT | MCL_FUTURE) != 0)
        test_skip("mlockall: %s", strerror(errno));
}

static size_t resident_kib(void)
{
    return read_number("/proc/self/status", "VmRSS:");
}

/* Locking faults in whatever is mapped, and counts even a reservation against the lock limit. */
TEST_EACH(mlockall_before_the_open_costs_little, detecting_monitors)
{
    fixture.pins_nothing = true;
    lock_all();
    const size_t before = resident_kib();
    fixture_open(&fixture, variant);
    fixture_expect_working(&fixture);
    CHECK_OP(resident_kib(), <, before + (16 << 10));
}

TEST_EACH(mlockall_under_a_small_lock_limit_still_lets_a_cache_open, event_monitors)
{
    fixture.pins_nothing = true;
    set_limit(RLIMIT_MEMLOCK, 4 << 20);
    become_ordinary_user();
    CHECK_EQ(mlockall(MCL_FUTURE), 0);
    fixture_open(&fixture, variant);
    if (hooks_should_work() && events_should_work())
        CHECK_EQ(fixture_info(&fixture).monitor, variant);
    fixture_expect_working(&fixture);
    fixture_close(&fixture);
}

TEST_EACH(mlockall_after_the_open_locks_tables_but_no_reservation, detecting_monitors)
{
    fixture.pins_nothing = true;
    fixture_open(&fixture, variant);
    const size_t before = resident_kib();
    lock_all();
    fixture_expect_working(&fixture);
    CHECK_OP(resident_kib(), <, before + (64 << 10));
}

TEST_EACH(close_with_idle_dead_and_held_entries, all_monitors)
{
    fixture_open(&fixture, variant);
    char *const array = map(pages(4));
    fixture_use(&fixture, array, 8);
    fixture_use(&fixture, array + pages(1), 8);
    struct pindown_ref *const held = fixture_get(&fixture, array + pages(2), 8, 0);
    struct pindown_ref *const held_dead = fixture_get(&fixture, array + pages(3), 8, 0);
    fixture_replace(&fixture, array + pages(1), pages(1));
    fixture_replace(&fixture, array + pages(3), pages(1));
    CHECK_EQ(pindown_close(fixture.cache), -EBUSY);
    fixture_check(&fixture, held, array + pages(2), 8);
    fixture_expect_working(&fixture);
    pindown_put(held);
    CHECK_EQ(pindown_close(fixture.cache), -EBUSY);
    pindown_put(held_dead);
    fixture_use(&fixture, array + pages(1), 8);
    fixture_replace(&fixture, array + pages(1), pages(1));
    fixture_close(&fixture);
    raw_replace(array, pages(4));
}

static void check_at_exit(void)
{
    fixture_use(&fixture, map(pages(1)), 8);
}

TEST_EACH(exit_without_closing_while_threads_work, all_monitors)
{
    for (size_t i = 0; i < rounds(20); i++) {
        const pid_t child = child_start();
        if (child == 0) {
            static struct workers workers;
            atexit(check_at_exit);
            fixture_open(&fixture, variant);
            fixture_get(&fixture, map(pages(1)), 8, 0);
            workers_add(&workers, 2, step_use_new_buffer, &fixture);
            while (workers.each[0].steps < 10)
                usleep(100);
            exit(EXIT_SUCCESS);
        }
        child_wait(child);
    }
}

TEST_EACH(exec_while_threads_unmap_monitored_memory, detecting_monitors)
{
    static struct workers workers;
    fixture_open(&fixture, variant);
    workers_add(&workers, 3, step_use_new_buffer, &fixture);
    while (workers.each[0].steps < 10)
        usleep(100);
    execl("/bin/sh", "sh", "-c", ":", (char *)NULL);
    FAIL("exec: %s", strerror(errno));
}

TEST_EACH(caches_open_and_close_while_eight_threads_unmap, detecting_monitors)
{
    struct workers workers = {0};
    workers_add(&workers, 8, step_map_and_unmap, NULL);
    uint64_t random = 1;
    for (size_t i = 0; i < rounds(40); i++) {
        struct fixture own = {.pins_nothing = true};
        fixture_open(&own, variant);
        /* The other threads must not disturb the self-test into a fallback. */
        if (hooks_should_work() && events_should_work())
            CHECK_EQ(fixture_info(&own).monitor, variant);
        step_use_new_buffer(&own, &random);
        fixture_close(&own);
    }
    workers_finish(&workers, 1);
}

static void step_open_and_use(void *monitor, uint64_t *random)
{
    struct fixture own = {.pins_nothing = true};
    fixture_open(&own, (*(const int *)monitor + (int)(test_random(random) % 2)) % 4);
    char *const page = map(pages(1));
    fixture_use(&own, page, 8);
    map_at(page, pages(1));
    CHECK(!fixture_use(&own, page, 8));
    fixture_close(&own);
    unmap(page, pages(1));
}

TEST_EACH(threads_race_to_open_and_close_different_monitors, detecting_monitors)
{
    struct workers workers = {0};
    workers_add(&workers, 3, step_open_and_use, &variant);
    workers_finish(&workers, 20);
    expect_threads(1);
}
