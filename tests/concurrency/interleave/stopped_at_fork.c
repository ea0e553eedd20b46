/* SPDX-License-Identifier: MIT */
/*
 * Tests a fork at each test point of a thread's own calls, as from a signal handler. Whatever lock
 * the thread has there, the handler that unpins must not wait for it.
 */
#include "cache/invariants.h"
#include "os/test_points.h"
#include "recorder.h"

#include <sys/wait.h>
#include <unistd.h>

enum { LARGE = 2 << 20 };

static unsigned points_to_go, forks_that_unpinned;

static void fork_when_due(enum pd_test_point point)
{
    (void)point;
    if (!points_to_go || --points_to_go)
        return;
    const size_t before = recorder.live;
    const pid_t child = fork();
    if (child == 0)
        _exit(0);
    CHECK_EQ(waitpid(child, NULL, 0), child);
    forks_that_unpinned += recorder.live < before;
}

static void use_large(char *buffer)
{
    CHECK(use(buffer, LARGE, 0)->addr == buffer);
}

TEST(a_fork_at_any_test_point_returns_and_leaves_the_cache_sound)
{
    recorder.backend.flags = PINDOWN_BACKEND_FORK_UNPINS;
    recorder.options.max_bytes = SIZE_MAX;
    recorder.options.max_regions = 2;
    open_cache(PINDOWN_MONITOR_MANUAL);
    char *const array =
        mmap(NULL, 3 * (size_t)LARGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(array != MAP_FAILED);
    pd_testing.at_point = fork_when_due;
    unsigned point = 0;
    while (!points_to_go) {
        use_large(array);
        use_large(array + LARGE);
        points_to_go = ++point;
        use_large(array);
        use_large(array + 2 * (size_t)LARGE);
        CHECK_OK(pindown_invalidate(cache, array, 1));
        const unsigned left = points_to_go;
        points_to_go = 0;
        const char *const broken = pd_check_invariants();
        if (broken)
            FAIL("after a fork at point %u, not so: %s", point, broken);
        CHECK_OK(pindown_trim(cache));
        CHECK_EQ(recorder.live, 0);
        points_to_go = left;
    }
    /* The others came while a lock was held. */
    CHECK(forks_that_unpinned > 5 && forks_that_unpinned < point - 2);
}
