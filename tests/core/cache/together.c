/* SPDX-License-Identifier: MIT */
/* Tests threads that miss on the same memory at the same time. */
#include "recorder.h"

#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { FOLLOWERS = 7 };

struct getter {
    pthread_t thread;
    _Atomic long id;
    unsigned flags;
    int error;
    struct pindown_ref *ref;
    atomic_bool done;
};

static char *buffer;
static sem_t leader_is_pinning, leader_may_go_on;
static atomic_int calls;
static int leaders_error;

static int stop_the_first(const struct pindown_request *req)
{
    (void)req;
    if (calls++)
        return 0;
    sem_post(&leader_is_pinning);
    await(&leader_may_go_on);
    return leaders_error;
}

static void *get(void *arg)
{
    struct getter *const getter = arg;
    getter->id = syscall(SYS_gettid);
    getter->error = try_get(buffer, 2 * page, PINDOWN_REMOTE_READ, getter->flags, &getter->ref);
    getter->done = true;
    return NULL;
}

static bool is_in_a_timed_wait(const struct getter *getter)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/self/task/%ld/syscall", getter->id);
    FILE *const file = fopen(path, "r");
    unsigned long number = 0, timeout = 0;
    const int fields = file ? fscanf(file, "%lu %*x %*x %*x %lx", &number, &timeout) : 0;
    if (file)
        fclose(file);
    return fields == 2 && number == SYS_futex && timeout;
}

/* Returns once the get has ended, or waits for the leader. */
static void start(struct getter *getter)
{
    if (access("/proc/self/syscall", R_OK) != 0)
        test_skip("needs /proc/self/syscall, to see that a thread waits");
    getter->thread = thread_start(get, getter);
    while (!getter->done && !(getter->id && is_in_a_timed_wait(getter)))
        usleep(100);
}

static struct getter leader, followers[FOLLOWERS];

static void start_leader(char *memory)
{
    buffer = memory;
    CHECK(sem_init(&leader_is_pinning, 0, 0) == 0 && sem_init(&leader_may_go_on, 0, 0) == 0);
    recorder.before_pin = stop_the_first;
    leader.thread = thread_start(get, &leader);
    await(&leader_is_pinning);
}

static void finish_leader(void)
{
    sem_post(&leader_may_go_on);
    thread_join(leader.thread);
}

static const char *const outcomes[] = {"cached", "fails", "loses-its-pages", NULL};

TEST_EACH(followers_wait_for_the_leader_and_then_look_again, outcomes)
{
    open_cache(PINDOWN_MONITOR_AUTO);
    start_leader(map_pages(2));
    for (size_t i = 0; i < FOLLOWERS; i++)
        start(&followers[i]);
    CHECK_EQ(calls, 1);
    leaders_error = variant == 1 ? -EACCES : 0;
    if (variant == 2)
        replace_pages(buffer, page);
    finish_leader();
    CHECK_EQ(leader.error, leaders_error);
    for (size_t i = 0; i < FOLLOWERS; i++) {
        thread_join(followers[i].thread);
        CHECK_EQ(followers[i].error, 0);
        CHECK_EQ(pindown_ref_stale(followers[i].ref), 0);
        CHECK_EQ(followers[i].ref->handle == (leader.ref ? leader.ref->handle : NULL),
                 variant == 0);
        pindown_put(followers[i].ref);
    }
    pindown_put(leader.ref);
    CHECK_EQ(recorder.live, 1);
    CHECK(variant == 2 || recorder.count == 1);
}

TEST(other_gets_do_not_wait)
{
    open_cache(PINDOWN_MONITOR_AUTO);
    char *const memory = map_pages(4);
    use(memory, 8, PINDOWN_REMOTE_READ);
    start_leader(memory);
    const unsigned flags[] = {PINDOWN_REQUEST_EXACT, PINDOWN_REQUEST_LOOKUP};
    for (size_t i = 0; i < COUNT_OF(flags); i++) {
        followers[i].flags = flags[i];
        start(&followers[i]);
        CHECK(followers[i].done);
        thread_join(followers[i].thread);
    }
    CHECK(followers[0].error == 0 && followers[1].error == -ENOENT);
    CHECK(cached(memory, 8, PINDOWN_REMOTE_READ));
    finish_leader();
}

static const char *const uncached[] = {"disabled", "shared", NULL};

TEST_EACH(nobody_waits_for_a_registration_that_will_not_be_cached, uncached)
{
    open_cache(variant ? PINDOWN_MONITOR_AUTO : PINDOWN_MONITOR_DISABLED);
    start_leader(map_pages_as(2, PROT_READ | PROT_WRITE, variant ? MAP_SHARED : MAP_PRIVATE));
    start(followers);
    CHECK(followers->done && followers->error == 0);
    thread_join(followers->thread);
    finish_leader();
    CHECK(followers->ref->handle != leader.ref->handle);
}

static const char *const sizes[] = {"same", "smaller", NULL};

/* As if the follower held a lock that the leader's pin needs. */
TEST_EACH(the_wait_ends_and_the_duplicate_does_not_stay, sizes)
{
    open_cache(PINDOWN_MONITOR_AUTO);
    start_leader(map_pages(2));
    use(buffer, variant ? page : 2 * page, PINDOWN_REMOTE_READ);
    finish_leader();
    CHECK_EQ(leader.error, 0);
    pindown_put(leader.ref);
    CHECK(recorder.count == 2 && recorder.live == 1);
    CHECK(cached(buffer, 2 * page, PINDOWN_REMOTE_READ));
}
