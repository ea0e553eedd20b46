/* SPDX-License-Identifier: MIT */
/* Tests that a fork does not copy idle registrations, and what its handler may not do. */
#include "fixture.h"

#include <pindown/pool.h>

#include <errno.h>
#include <sched.h>
#include <string.h>
#include <sys/mman.h>

enum { LARGE = 2 << 20 };

static struct fixture fixture = {.backend.flags = PINDOWN_BACKEND_FORK_UNPINS,
                                 .options.max_bytes = SIZE_MAX};

static char *use_large(void)
{
    char *const buffer = map_apart(LARGE);
    CHECK(!fixture_use(&fixture, buffer, LARGE) && fixture_use(&fixture, buffer, LARGE));
    return buffer;
}

static const char *const choices[] = {"default", "option", "backend-of-1.0", NULL};

TEST_EACH(a_fork_copies_idle_pins_only_if_they_are_to_stay, choices)
{
    fixture.options.flags = variant == 1 ? PINDOWN_OPTION_KEEP_AT_FORK : 0;
    if (variant == 2)
        fixture.backend.flags = PINDOWN_BACKEND_ANY_THREAD;
    fixture_open(&fixture, PINDOWN_MONITOR_AUTO);
    const size_t plain = fork_copies();
    char *const buffer = use_large();
    CHECK_EQ(fork_copies() > plain + LARGE / 2, variant != 0);
    const struct pindown_stats stats = fixture_stats(&fixture);
    CHECK(stats.regions == fixture.live && stats.unpins == !variant && stats.evictions == !variant);
    CHECK_EQ(fixture_use(&fixture, buffer, LARGE), variant != 0);
    CHECK(fixture_use(&fixture, buffer, LARGE));
    fixture_close(&fixture);
}

TEST(an_io_uring_cache_gives_its_idle_pins_up_by_default)
{
    struct device *const device = pinned_open(PINDOWN_MONITOR_AUTO);
    const size_t plain = fork_copies();
    CHECK(pinned_use(device, map_apart(LARGE), LARGE));
    CHECK_EQ(pinned_stats(device).regions, 1);
    CHECK_OP(fork_copies(), <, plain + LARGE / 2);
    CHECK_EQ(read_number("/proc/self/status", "VmPin:"), 0);
    pinned_close(device);
}

TEST(held_and_shared_registrations_stay_and_so_does_a_small_working_set)
{
    fixture_open(&fixture, PINDOWN_MONITOR_AUTO);
    char *const small = map_apart(pages(1)), *const in_use = use_large();
    madvise(small, pages(1), MADV_NOHUGEPAGE);
    fixture_use(&fixture, small, 8);
    struct pindown_ref *const held = fixture_get(&fixture, in_use, 8, 0), *ref;
    char *const shared = mmap(NULL, LARGE, READ_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    const struct pindown_request request = {sizeof request, shared, LARGE, 0,
                                            PINDOWN_REQUEST_SHARED};
    CHECK_OK(pindown_get_ex(fixture.cache, &request, &ref));
    pindown_put(ref);
    fork_copies();
    CHECK_EQ(fixture.live, 3);
    fixture_check(&fixture, held, in_use, 8);
    pindown_put(held);
    fork_copies();
    CHECK(fixture.live == 1 && fixture.live_bytes == LARGE);
    fixture_close(&fixture);
}

TEST(even_one_small_pin_in_a_reserved_huge_page_is_given_up)
{
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB | MAP_NORESERVE;
    char *const huge = mmap(NULL, pages(1), READ_WRITE, flags, -1, 0);
    if (huge == MAP_FAILED)
        test_skip("no mappings of huge pages: %s", strerror(errno));
    fixture.pins_nothing = true; /* no huge page need be set aside */
    fixture_open(&fixture, PINDOWN_MONITOR_AUTO);
    pindown_put(fixture_get(&fixture, huge + pages(3), 8, 0));
    CHECK_EQ(fixture.live, 1);
    fork_copies();
    CHECK_EQ(fixture.live, 0);
    fixture_close(&fixture);
}

static unsigned callbacks;

static void count_message(void *ctx, enum pindown_log_level level, const char *message)
{
    (void)ctx, (void)level;
    callbacks += strstr(message, "cannot unpin") != NULL;
}

static void count_callback(void *ctx)
{
    (void)ctx;
    callbacks++;
}

static int fail_to_unpin(struct fixture *self, const struct registration *registration)
{
    (void)self, (void)registration;
    return -EIO;
}

TEST(an_unpin_that_fails_in_a_fork_is_reported_and_tried_again_later)
{
    fixture.options.log = count_message;
    fixture_open(&fixture, PINDOWN_MONITOR_AUTO);
    use_large();
    fixture.before_unpin = fail_to_unpin;
    fork_copies();
    CHECK(callbacks == 0 && fixture_stats(&fixture).regions == 1);
    CHECK_EQ(pindown_trim(fixture.cache), -EIO);
    CHECK_OP(callbacks, >, 0);
    fixture.before_unpin = NULL;
    fixture_close(&fixture);
}

static void *ask_to_be_told(void *addr)
{
    CHECK_OK(pindown_invalidate_notify(fixture.cache, addr, 1, count_callback, NULL));
    return NULL;
}

static int let_another_thread_ask(struct fixture *self, const struct registration *registration)
{
    (void)self;
    thread_join(thread_start(ask_to_be_told, registration->addr));
    return 0;
}

TEST(a_callback_that_comes_due_in_a_fork_waits_for_the_next_call)
{
    fixture_open(&fixture, PINDOWN_MONITOR_AUTO);
    char *const buffer = use_large();
    fixture.before_unpin = let_another_thread_ask;
    fork_copies();
    fixture.before_unpin = NULL;
    CHECK(fixture.live == 0 && callbacks == 0);
    CHECK_OK(pindown_invalidate(fixture.cache, buffer, 1));
    CHECK_EQ(callbacks, 1);
    fixture_close(&fixture);
}

static bool armed;

static void fork_if_armed(void)
{
    if (!armed)
        return;
    armed = false;
    const size_t before = fixture.live_bytes;
    fork_copies();
    CHECK_EQ(fixture.live_bytes, before);
}

static int fork_in_pin(struct fixture *self, const struct pindown_request *req)
{
    (void)self, (void)req;
    fork_if_armed();
    return 0;
}

static int fork_in_unpin(struct fixture *self, const struct registration *registration)
{
    (void)registration;
    return fork_in_pin(self, NULL);
}

static void fork_in_log(void *ctx, enum pindown_log_level level, const char *message)
{
    (void)ctx, (void)level, (void)message;
    fork_if_armed();
}

static int fork_in_identify(void *ctx, const void *addr, struct pindown_allocation *allocation)
{
    (void)ctx, (void)addr, (void)allocation;
    fork_if_armed();
    return -ENOENT;
}

static void fork_in_notify(void *ctx)
{
    (void)ctx;
    fork_if_armed();
}

static int fork_in_visit(void *ctx, const struct pindown_entry *entry)
{
    (void)ctx, (void)entry;
    fork_if_armed();
    return 0;
}

static const char *const places[] = {"pin", "unpin", "log", "identify", "notify", "list", NULL};

TEST_EACH(a_fork_from_inside_a_callback_unpins_nothing, places)
{
    fixture.before_pin = variant == 0 ? fork_in_pin : NULL;
    fixture.before_unpin = variant == 1 ? fork_in_unpin : NULL;
    fixture.options.log = fork_in_log;
    fixture.options.log_level = variant == 2 ? PINDOWN_LOG_DEBUG : PINDOWN_LOG_OFF;
    fixture.options.identify = variant == 3 ? fork_in_identify : NULL;
    fixture_open(&fixture, PINDOWN_MONITOR_AUTO);
    char *const large = use_large(), *const small = map_apart(pages(1));
    armed = true;
    fixture_use(&fixture, small, 8);
    if (variant == 5)
        CHECK_OK(pindown_list(fixture.cache, fork_in_visit, NULL));
    CHECK_OK(pindown_invalidate_notify(fixture.cache, small, 1, fork_in_notify, NULL));
    CHECK(!armed && fixture_use(&fixture, large, LARGE));
    fixture_close(&fixture);
}

static struct pindown_pool *pool;

static int use_the_pool(struct fixture *self, const struct registration *registration)
{
    (void)self, (void)registration;
    void *buffer;
    CHECK_OK(pindown_pool_alloc(pool, 8, &buffer));
    return pindown_pool_free(pool, buffer);
}

TEST(an_unpin_in_a_fork_may_use_a_pool_that_was_opened_later)
{
    fixture_open(&fixture, PINDOWN_MONITOR_AUTO);
    CHECK_OK(pindown_pool_open(NULL, &pool));
    use_large();
    fixture.before_unpin = use_the_pool;
    fork_copies();
    CHECK_EQ(fixture.live, 0);
    fixture_close(&fixture);
}

static void step_use_a_part(void *array, uint64_t *random)
{
    enum { PARTS = 16 };
    char *const part = (char *)array + test_random(random) % PARTS * (LARGE / PARTS);
    struct pindown_ref *const ref = fixture_get(&fixture, part, LARGE / PARTS, 0);
    sched_yield();
    CHECK(((struct registration *)ref->handle)->owner);
    pindown_put(ref);
}

TEST(busy_threads_keep_what_they_hold_through_forks)
{
    fixture_open(&fixture, PINDOWN_MONITOR_AUTO);
    struct workers workers = {0};
    workers_add(&workers, 3, step_use_a_part, map_apart(LARGE));
    for (size_t i = 0; i < rounds(200) || fixture_stats(&fixture).evictions < 20; i++)
        fork_copies();
    workers_finish(&workers, 1);
    fixture_close(&fixture);
}
