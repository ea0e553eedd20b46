/* SPDX-License-Identifier: MIT */
/* Tests RDMA writes with another library's memory monitor in the process. */
#include "system/neighbours/neighbour.h"

static void unmap_and_map(void *addr, size_t len)
{
    unmap(addr, len);
    map_at(addr, len);
}

static void discard(void *addr, size_t len)
{
    CHECK_EQ(madvise(addr, len, MADV_DONTNEED), 0);
}

/* A monitor may distrust a range for a moment after a discard; the watchdog bounds the wait. */
static void use_until_hit(struct device *device, char *buffer, size_t len)
{
    for (const uint64_t hits = pinned_stats(device).hits; pinned_stats(device).hits == hits;)
        CHECK(pinned_use(device, buffer, len));
}

static const char *const orders[] = {"neighbour-first", "pindown-first", NULL};

TEST_EACH(the_peer_gets_the_right_bytes, orders)
{
    static void (*const replacements[])(void *, size_t) = {unmap_and_map, discard, raw_replace};
    const size_t len = pages(2);
    if (variant == 0)
        neighbour.start();
    struct device *const device = pinned_open(PINDOWN_MONITOR_AUTO);
    for (size_t i = 0; i < COUNT_OF(replacements); i++) {
        char *const buffer = map_apart(len);
        use_until_hit(device, buffer, len);
        if (variant == 1 && i == 0)
            neighbour.start();
        neighbour.track(buffer, len);
        replacements[i](buffer, len);
        CHECK(pinned_use(device, buffer, len));
        if (i == 0) /* the neighbour is really at work */
            CHECK(neighbour.noticed(buffer, len));
    }
    pinned_close(device);
}
