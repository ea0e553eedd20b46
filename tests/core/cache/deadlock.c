/* SPDX-License-Identifier: MIT */
/*
 * Tests that nothing deadlocks when backends, callbacks and other threads allocate, lock or unmap
 * at the worst moment.
 */
#include "fixture.h"

#include <errno.h>
#include <link.h>
#include <malloc.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

static struct fixture fixture;

static void churn_heap(size_t len)
{
    char *volatile block = malloc(len);
    CHECK(block);
    block[len - 1] = 1;
    free(block);
}

static int allocating_pin(struct fixture *self, const struct pindown_request *req)
{
    (void)self, (void)req;
    churn_heap(40000);
    return 0;
}

static int allocating_unpin(struct fixture *self, const struct registration *registration)
{
    (void)self, (void)registration;
    churn_heap(400000);
    return 0;
}

static void step_use_heap_block(void *unused, uint64_t *random)
{
    (void)unused;
    const size_t len = 70000 + test_random(random) % 30000;
    char *const block = malloc(len);
    CHECK(block);
    fixture_use(&fixture, block + len - 100, 100);
    fixture_use(&fixture, block + len - 100, 100);
    free(block);
}

static void step_trim_heap(void *unused, uint64_t *random)
{
    (void)unused;
    churn_heap(70000 + test_random(random) % 30000);
}

TEST_EACH(backend_allocates_while_others_trim_the_heap, detecting_monitors)
{
#ifdef M_ARENA_MAX
    /* With one arena, the backend needs the lock that the other threads hold while they trim. */
    mallopt(M_ARENA_MAX, 1);
    mallopt(M_TRIM_THRESHOLD, 0);
    mallopt(M_TOP_PAD, 0);
#endif
    fixture.before_pin = allocating_pin;
    fixture.before_unpin = allocating_unpin;
    fixture_open(&fixture, variant);
    struct workers workers = {0};
    workers_add(&workers, 2, step_use_heap_block, NULL);
    workers_add(&workers, 2, step_trim_heap, NULL);
    workers_finish(&workers, 300);
    CHECK_OP(fixture_stats(&fixture).hits, >, 0);
    fixture_expect_working(&fixture);
    fixture_close(&fixture);
}

static pthread_mutex_t driver = PTHREAD_MUTEX_INITIALIZER;
static sem_t entered;

static int enter_driver(void)
{
    sem_post(&entered);
    pthread_mutex_lock(&driver);
    return -pthread_mutex_unlock(&driver);
}

static int locking_pin(struct fixture *self, const struct pindown_request *req)
{
    (void)self, (void)req;
    return enter_driver();
}

static int locking_unpin(struct fixture *self, const struct registration *registration)
{
    (void)self, (void)registration;
    return enter_driver();
}

static void *use_page(void *page)
{
    fixture_use(&fixture, page, pages(1));
    return NULL;
}

static void *invalidate_page(void *page)
{
    CHECK_OK(pindown_invalidate(fixture.cache, page, pages(1)));
    return NULL;
}

/*
 * A second thread stays blocked in the backend until this one has hit, released memory and forked.
 */
static void release_under_the_drivers_mutex(void *(*enter)(void *), char *buffer)
{
    sem_init(&entered, 0, 0);
    pthread_mutex_lock(&driver);
    const pthread_t thread = thread_start(enter, buffer);
    await(&entered);
    CHECK(fixture_use(&fixture, buffer + pages(2), pages(1)));
    map_at(buffer, pages(1));
    CHECK_EQ(madvise(buffer + pages(2), pages(1), MADV_DONTNEED), 0);
    const pid_t child = child_start();
    if (child == 0)
        child_done();
    child_wait(child);
    pthread_mutex_unlock(&driver);
    thread_join(thread);
    CHECK(!fixture_use(&fixture, buffer + pages(2), pages(1)));
    fixture_use(&fixture, buffer, pages(1));
    fixture_close(&fixture);
}

TEST_EACH(pin_waits_for_a_mutex_whose_holder_unmaps, detecting_monitors)
{
    fixture_open(&fixture, variant);
    char *const buffer = map(pages(3));
    fixture_use(&fixture, buffer + pages(2), pages(1));
    fixture.before_pin = locking_pin;
    release_under_the_drivers_mutex(use_page, buffer);
}

TEST_EACH(unpin_waits_for_a_mutex_whose_holder_unmaps, detecting_monitors)
{
    fixture_open(&fixture, variant);
    char *const buffer = map(pages(3));
    fixture_use(&fixture, buffer, pages(1));
    fixture_use(&fixture, buffer + pages(2), pages(1));
    fixture.before_unpin = locking_unpin;
    release_under_the_drivers_mutex(invalidate_page, buffer);
}

static int pin_once_slowly(struct fixture *self, const struct pindown_request *req)
{
    static atomic_flag done = ATOMIC_FLAG_INIT;
    return atomic_flag_test_and_set(&done) ? 0 : locking_pin(self, req);
}

TEST_EACH(a_stuck_pin_holds_up_no_other_call, caching_monitors)
{
    fixture.before_pin = pin_once_slowly;
    fixture_open(&fixture, variant);
    sem_init(&entered, 0, 0);
    pthread_mutex_lock(&driver);
    const pthread_t thread = thread_start(use_page, map_apart(pages(1)));
    await(&entered);
    fixture_expect_working(&fixture);
    CHECK_OK(pindown_trim(fixture.cache));
    struct fixture other = {0};
    fixture_open(&other, variant);
    fixture_expect_working(&other);
    fixture_close(&other);
    pthread_mutex_unlock(&driver);
    thread_join(thread);
    fixture_close(&fixture);
}

static void step_evict(void *buffer, uint64_t *random)
{
    /* Threads share pages, but each has its own bytes in them. */
    static _Atomic size_t threads;
    static _Thread_local size_t offset;
    if (!offset)
        offset = 8 * ++threads;
    fixture_use(&fixture, (char *)buffer + pages(test_random(random) % 8) + offset, 8);
}

TEST_EACH(evictions_from_four_entries_while_others_unmap, caching_monitors)
{
    fixture.options.max_regions = 4;
    fixture_open(&fixture, variant);
    struct workers workers = {0};
    /* Two threads use the four entries, so that a get always finds an idle one. */
    workers_add(&workers, 1, step_evict, map(pages(8)));
    workers_add(&workers, 1, step_use_new_buffer, &fixture);
    workers_add(&workers, 2, step_map_and_unmap, NULL);
    workers_finish(&workers, 500);
    CHECK_OP(fixture_stats(&fixture).evictions, >, 0);
    CHECK_OP(fixture_stats(&fixture).hits, >, 0);
    CHECK_OP(fixture.live, <=, 4);
    fixture_close(&fixture);
}

TEST_EACH(as_many_threads_as_entries_all_get_one, caching_monitors)
{
    fixture.options.max_regions = 4;
    fixture_open(&fixture, variant);
    struct workers workers = {0};
    workers_add(&workers, 2, step_evict, map(pages(8)));
    workers_add(&workers, 2, step_use_new_buffer, &fixture);
    workers_finish(&workers, 500);
    CHECK_OP(fixture_stats(&fixture).evictions, >, 0);
    fixture_close(&fixture);
}

static char *victim;

static int unmapping_pin(struct fixture *self, const struct pindown_request *req)
{
    if (req->addr != victim)
        fixture_replace(self, victim, pages(1));
    return 0;
}

static int unmapping_unpin(struct fixture *self, const struct registration *registration)
{
    (void)self;
    map_at(registration->addr, registration->len);
    return 0;
}

TEST_EACH(backend_unmaps_cached_memory, detecting_monitors)
{
    fixture_open(&fixture, variant);
    char *const buffer = map(pages(3));
    victim = buffer + pages(2);
    fixture.before_pin = unmapping_pin;
    fixture_use(&fixture, victim, pages(1));
    CHECK(fixture_use(&fixture, victim, pages(1)));
    fixture_use(&fixture, buffer, pages(1));
    CHECK(!fixture_use(&fixture, victim, pages(1)));
    fixture.before_unpin = unmapping_unpin;
    fixture_close(&fixture);
}

static _Atomic size_t messages;

static void reentering_log(void *ctx, enum pindown_log_level level, const char *message)
{
    (void)ctx, (void)level, (void)message;
    static _Thread_local bool inside;
    uint64_t random = messages++;
    step_map_and_unmap(NULL, &random);
    churn_heap(400000);
    if (fixture.cache && !inside) {
        inside = true;
        fixture_stats(&fixture);
        fixture_info(&fixture);
        inside = false;
    }
}

TEST_EACH(log_callback_unmaps_and_reads_the_counters, all_monitors)
{
    fixture.options = (struct pindown_options){
        .max_regions = 2, .log = reentering_log, .log_level = PINDOWN_LOG_DEBUG};
    fixture_open(&fixture, variant);
    char *const buffer = map(pages(8));
    for (size_t i = 0; i < 8; i++)
        fixture_use(&fixture, buffer + pages(i), 1);
    fixture_expect_working(&fixture);
    CHECK_OP(messages, >, 0);
    fixture.options.log = NULL;
    CHECK_OK(pindown_trim(fixture.cache));
}

static sem_t go, done;

static int hold_the_loader(struct dl_phdr_info *info, size_t size, void *unused)
{
    (void)info, (void)size, (void)unused;
    sem_post(&go);
    await(&done);
    return 1;
}

static void *check_when_told(void *unused)
{
    await(&go);
    fixture_expect_working(&fixture);
    sem_post(&done);
    return unused;
}

/* An unwinder holds the loader's lock, and a first get must not need it for thread-local storage.
 */
TEST_EACH(a_new_thread_works_while_the_loader_is_locked, detecting_monitors)
{
    fixture_open(&fixture, variant);
    sem_init(&go, 0, 0);
    sem_init(&done, 0, 0);
    const pthread_t thread = thread_start(check_when_told, NULL);
    flockfile(stderr);
    dl_iterate_phdr(hold_the_loader, NULL);
    funlockfile(stderr);
    thread_join(thread);
    fixture_close(&fixture);
}

static void *call_with_a_cancellation_pending(void *monitor)
{
    char *const buffer = map(pages(1));
    pthread_cancel(pthread_self());
    struct fixture own = {.pins_nothing = true};
    CHECK_OK(fixture_try_open(&own, *(const int *)monitor));
    fixture_use(&own, buffer, 1);
    fixture_use(&fixture, buffer, 1);
    unmap(buffer, pages(1));
    fixture_close(&own);
    pthread_testcancel();
    return NULL;
}

/* A thread that was cancelled halfway through a call would leave a lock held. */
TEST_EACH(no_call_is_a_cancellation_point, detecting_monitors)
{
    fixture.pins_nothing = true;
    fixture_open(&fixture, variant);
    void *result;
    CHECK_EQ(pthread_join(thread_start(call_with_a_cancellation_pending, &variant), &result), 0);
    CHECK(result == PTHREAD_CANCELED);
    CHECK_EQ(fixture.pins, 1);
    fixture_expect_working(&fixture);
    fixture_close(&fixture);
}

static pthread_key_t exit_key;

/* This destructor sets its key again, so that it also runs after the library's own destructor. */
static void use_while_ending(void *buffer)
{
    static _Thread_local int rounds;
    fixture_replace(&fixture, buffer, pages(1));
    CHECK(!fixture_use(&fixture, buffer, 1));
    CHECK(fixture_use(&fixture, buffer, 1));
    if (++rounds < 4)
        pthread_setspecific(exit_key, buffer);
}

static void *end_with_a_destructor(void *buffer)
{
    pthread_setspecific(exit_key, buffer);
    return use_page(buffer);
}

TEST_EACH(a_thread_destructor_uses_the_cache, caching_monitors)
{
    fixture_open(&fixture, variant);
    char *const buffer = map(pages(1));
    fixture_use(&fixture, buffer, 1);
    CHECK_EQ(pthread_key_create(&exit_key, use_while_ending), 0);
    for (int i = 0; i < 3; i++)
        thread_join(thread_start(end_with_a_destructor, buffer));
    CHECK_EQ(fixture.pins, 1 + 3 * 4);
    fixture_close(&fixture);
}

static void *use_in_real_time(void *buffer)
{
    const struct sched_param priority = {.sched_priority = 1};
    const int error = pthread_setschedparam(pthread_self(), SCHED_FIFO, &priority);
    if (error)
        test_skip("no real-time scheduling: %s", strerror(error));
    for (size_t i = 0; i < rounds(1000); i++) {
        fixture_use(&fixture, buffer, 1);
        raw_replace(buffer, pages(1));
        fixture_replace(&fixture, buffer, pages(1));
        usleep(100);
    }
    return NULL;
}

/* On one CPU, a real-time thread that spins for an ordinary one never lets it run. */
TEST_EACH(a_real_time_thread_never_spins_for_another, detecting_monitors)
{
    if (!getenv("TEST_IN_GUEST"))
        test_skip("a real-time thread could stall this machine, so it runs only in a guest");
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    CHECK_EQ(sched_setaffinity(0, sizeof one, &one), 0);
    set_limit(RLIMIT_RTTIME, 500000); /* SIGXCPU after half a second of CPU time with no sleep */
    fixture.pins_nothing = true;
    fixture_open(&fixture, variant);
    struct workers workers = {0};
    workers_add(&workers, 1, step_use_new_buffer, &fixture);
    thread_join(thread_start(use_in_real_time, map(pages(1))));
    workers_finish(&workers, 1);
    fixture_close(&fixture);
}
