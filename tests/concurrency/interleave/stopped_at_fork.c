/* SPDX-License-Identifier: MIT */
/*
 * Tests a fork at each test point of a thread's own calls, as from a signal handler. Whatever lock
 * the thread has there, the handler that unpins must not wait for it.
 */
#include "cache/invariants.h"
#include "os/test_points.h"
#include "support/harness.h"

#include <pindown/pindown.h>

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { LARGE = 2 << 20 };

static struct pindown_cache *cache;
static int pinned;
static unsigned points_to_go, forks_that_unpinned;

static int pin(void *ctx, const struct pindown_request *req, void **handle)
{
    (void)ctx;
    *handle = req->addr;
    pinned++;
    return 0;
}

static int unpin(void *ctx, void *handle)
{
    (void)ctx, (void)handle;
    pinned--;
    return 0;
}

static void fork_when_due(enum pd_test_point point)
{
    (void)point;
    if (!points_to_go || --points_to_go)
        return;
    const int before = pinned;
    const pid_t child = fork();
    if (child == 0)
        _exit(0);
    CHECK_EQ(waitpid(child, NULL, 0), child);
    forks_that_unpinned += pinned < before;
}

static void use(char *buffer)
{
    struct pindown_ref *ref;
    CHECK_OK(pindown_get(cache, buffer, LARGE, 0, &ref));
    CHECK(ref->handle == buffer && pinned > 0);
    pindown_put(ref);
}

TEST(a_fork_at_any_test_point_returns_and_leaves_the_cache_sound)
{
    const struct pindown_backend backend = {
        .size = sizeof backend, .pin = pin, .unpin = unpin, .flags = PINDOWN_BACKEND_FORK_UNPINS};
    const struct pindown_options options = {.size = sizeof options,
                                            .max_bytes = SIZE_MAX,
                                            .max_regions = 2,
                                            .monitor = PINDOWN_MONITOR_MANUAL};
    CHECK_OK(pindown_open(&backend, NULL, &options, &cache));
    char *const array =
        mmap(NULL, 3 * (size_t)LARGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(array != MAP_FAILED);
    pd_testing.at_point = fork_when_due;
    unsigned point = 0;
    while (!points_to_go) {
        use(array);
        use(array + LARGE);
        points_to_go = ++point;
        use(array);
        use(array + 2 * (size_t)LARGE);
        CHECK_OK(pindown_invalidate(cache, array, 1));
        const unsigned left = points_to_go;
        points_to_go = 0;
        const char *const broken = pd_check_invariants();
        if (broken)
            FAIL("after a fork at point %u, not so: %s", point, broken);
        CHECK_OK(pindown_trim(cache));
        CHECK_EQ(pinned, 0);
        points_to_go = left;
    }
    /* The others came while a lock was held. */
    CHECK(forks_that_unpinned > 5 && forks_that_unpinned < point - 2);
}
