/* SPDX-License-Identifier: MIT */
/* Runs the torture on the release build. TORTURE_OPERATIONS and TORTURE_SEED choose another run. */
#include "buffer.h"
#include "support/harness.h"
#include "support/pinned.h"
#include "torture.h"

#include <string.h>

#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

TEST_EACH_FOR(no_violation, torture_plan_names, 120)
{
    torture_must_pass(variant, 40000, NULL);
}

TEST(a_cache_that_is_told_nothing_is_caught)
{
    const struct plan plan = {PINDOWN_MONITOR_MANUAL, .operations = 40000, .seed = torture_seed()};
    CHECK(torture(&plan).violation[0]);
}

TEST(a_cache_that_does_not_check_shared_memory_is_caught)
{
    const struct plan plan = {PINDOWN_MONITOR_AUTO, .operations = 40000, .seed = torture_seed(),
                              .shared = PINDOWN_SHARED_TRUST};
    char expected[32];
    snprintf(expected, sizeof expected, "source %d: the device sees", FROM_PEER);
    const struct results found = torture(&plan);
    if (!strstr(found.violation, expected))
        FAIL("the violation is: '%s'", found.violation);
}

enum { THREADS = 4, ROUNDS = 2500, BLOCK = 256 << 10, USED = 16 << 10 };

static void *allocate_use_twice_free(void *device)
{
    for (int i = 0; i < ROUNDS; i++) {
        char *const block = malloc(BLOCK);
        CHECK(block != NULL);
        CHECK(pinned_use(device, block, USED));
        CHECK(pinned_use(device, block, USED));
        free(block);
    }
    return NULL;
}

/* Every block is mapped and unmapped, so only second uses can hit, and 50% is the ideal. */
TEST_FOR(other_threads_releases_cost_few_hits, 120)
{
#ifdef __GLIBC__
    mallopt(M_MMAP_THRESHOLD, BLOCK / 2);
#endif
    struct device *const device = pinned_open(PINDOWN_MONITOR_AUTO);
    struct pindown_monitor_info info = {.size = sizeof info};
    CHECK_OK(pindown_describe(device->cache, &info));
    if (info.monitor == PINDOWN_MONITOR_DISABLED)
        test_skip("%s", info.why);
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        CHECK_EQ(pthread_create(&threads[i], NULL, allocate_use_twice_free, device), 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    const struct pindown_stats stats = pinned_stats(device);
    const uint64_t gets = stats.hits + stats.misses;
    printf("    %.2f%% hits; %.2f%% not cached for a race\n",
           100.0 * (double)stats.hits / (double)gets,
           100.0 * (double)stats.uncached[PINDOWN_UNCACHED_RACE] / (double)gets);
    CHECK_EQ(gets, 2 * THREADS * ROUNDS);
    CHECK_OP(stats.hits, >=, gets * 45 / 100);
    pinned_close(device);
}

TEST(control_one_id_for_several_pieces_is_caught)
{
    const struct plan plan = {PINDOWN_MONITOR_AUTO, .operations = 100000, .seed = torture_seed(),
                              .gpu = WITH_FAULTY_GPU};
    CHECK(strstr(torture(&plan).violation, "the device sees other pages"));
}
