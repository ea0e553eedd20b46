/* SPDX-License-Identifier: MIT */
/* The cache on io_uring that pinned.h declares. */
#include "pinned.h"

#include "harness.h"

#include <errno.h>
#include <string.h>

struct device *pinned_open_with(const struct pindown_options *options)
{
    struct device *device;
    const int error = device_open_uring(NULL, options, &device);
    if (error == -ENODEV || error == -ENOSYS)
        test_skip("%s", pindown_last_error());
    CHECK_OK(error);
    return device;
}

struct device *pinned_open(enum pindown_monitor monitor)
{
    const struct pindown_options options = {.size = sizeof options, .monitor = monitor};
    return pinned_open_with(&options);
}

void pinned_close(struct device *device)
{
    CHECK_OK(device->close(device));
}

bool pinned_fresh(struct device *device, const struct pindown_ref *ref, void *addr, size_t len)
{
    const int result = device_sees_new_bytes(device, ref, addr, len);
    if (result < 0)
        FAIL("reading %zu bytes at %p: %s", len, addr, pindown_last_error());
    return result;
}

bool pinned_same(struct device *device, const struct pindown_ref *ref, const void *addr, size_t len)
{
    char seen[DEVICE_MAX_READ];
    for (size_t offset = 0; offset < len; offset += sizeof seen) {
        const char *const at = (const char *)addr + offset;
        const size_t piece = len - offset < sizeof seen ? len - offset : sizeof seen;
        CHECK_OK(device->read(device, ref, at, piece, seen));
        if (memcmp(seen, at, piece) != 0)
            return false;
    }
    return true;
}

bool pinned_use(struct device *device, void *addr, size_t len)
{
    struct pindown_ref *ref;
    CHECK_OK(pindown_get(device->cache, addr, len, device->access, &ref));
    const bool fresh = pinned_fresh(device, ref, addr, len);
    pindown_put(ref);
    return fresh;
}

struct pindown_stats pinned_stats(struct device *device)
{
    struct pindown_stats stats = {.size = sizeof stats};
    CHECK_OK(pindown_stats(device->cache, &stats));
    return stats;
}
