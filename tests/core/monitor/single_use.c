/* SPDX-License-Identifier: MIT */
/* Tests that mappings that are used once and unmapped are cached and monitored like any other. */
#include "host.h"
#include "support/harness.h"
#include "support/pinned.h"

#include "../../../tools/common/raw_syscall.h"

#include <stdlib.h>
#include <sys/mman.h>

#define LEN pages(4)

static struct device *device;

/*
 * PROT_WRITE pages are readable too. No other mapping has this protection, so the buffer merges
 * with none.
 */
static char *map_buffer(void)
{
    char *const buffer = mmap(NULL, LEN, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(buffer != MAP_FAILED);
    return buffer;
}

static const char *const settings[] = {"default", "flag", "auto", "cache", NULL};

TEST_EACH(every_first_use_is_cached_whatever_the_settings_of_1_0_say, settings)
{
    enum { BUFFERS = 500 };
    if (variant > 1)
        CHECK_EQ(setenv("PINDOWN_FIRST_USE", settings[variant], 1), 0);
    const struct pindown_options options = {
        .size = sizeof options, .flags = variant == 1 ? PINDOWN_OPTION_CACHE_FIRST_USE : 0};
    device = pinned_open_with(&options);
    for (unsigned i = 0; i < BUFFERS; i++) {
        char *const buffer = map_buffer();
        CHECK(pinned_use(device, buffer, LEN));
        unmap(buffer, LEN);
    }
    CHECK_EQ(pinned_stats(device).invalidations, BUFFERS);
    CHECK_EQ(pinned_stats(device).uncached[PINDOWN_UNCACHED_SINGLE_USE], 0);

    char *const buffer = map_buffer();
    CHECK(pinned_use(device, buffer, LEN));
    const struct pindown_request lookup = {sizeof lookup, buffer, LEN, device->access,
                                           PINDOWN_REQUEST_LOOKUP};
    struct pindown_ref *ref;
    CHECK_OK(pindown_get_ex(device->cache, &lookup, &ref));
    CHECK_EQ(pindown_ref_stale(ref), 0);
    unmap(buffer, LEN);
    CHECK_EQ(pindown_ref_stale(ref), 1);
}

static void step_use_and_release(void *without_libc, uint64_t *random)
{
    char *const buffer = map_buffer();
    const uint64_t choice = test_random(random);
    for (unsigned uses = choice % 64 ? 1 : 3; uses; uses--)
        CHECK(pinned_use(device, buffer, LEN));
    if (*(const bool *)without_libc && choice >> 32 & 1)
        CHECK_EQ(raw_syscall(SYS_munmap, (long)buffer, (long)LEN, 0, 0, 0, 0), 0);
    else
        unmap(buffer, LEN);
}

TEST_EACH(single_use_among_threads_gives_the_right_bytes, detecting_monitors)
{
    device = pinned_open(variant);
    bool without_libc = variant != PINDOWN_MONITOR_MEMHOOKS;
    struct workers workers = {0};
    workers_add(&workers, 4, step_use_and_release, &without_libc);
    workers_finish(&workers, 2000);
    CHECK_OP(pinned_stats(device).hits, >, 0);
    pinned_close(device);
}
