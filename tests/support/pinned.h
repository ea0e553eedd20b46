/* SPDX-License-Identifier: MIT */
/*
 * A cache on really pinned pages (io_uring), for any test. Link test-pinned, or test-pinned-static;
 * neither target exists without liburing. The cache is device->cache. All of this is thread-safe,
 * and allocates only in open and close.
 */
#ifndef TESTS_PINNED_H
#define TESTS_PINNED_H

#include "device.h"

#include <stdbool.h>

/*
 * Skips the test where io_uring or the monitor does not work. To see the error instead, call
 * device_open_uring(NULL, options, &device).
 */
struct device *pinned_open(enum pindown_monitor monitor);
struct device *pinned_open_with(const struct pindown_options *options);
void pinned_close(struct device *device);

/* Whether the device sees what the CPU sees. It overwrites up to 8 bytes of each page. */
bool pinned_fresh(struct device *device, const struct pindown_ref *ref, void *addr, size_t len);

/*
 * Like pinned_fresh(), but compares every byte and stores nothing, so the caller must have written
 * new bytes.
 */
bool pinned_same(struct device *device, const struct pindown_ref *ref, const void *addr,
                 size_t len);

/* Gets the range, puts it, and returns what pinned_fresh() found in between. */
bool pinned_use(struct device *device, void *addr, size_t len);

struct pindown_stats pinned_stats(struct device *device);

#endif
