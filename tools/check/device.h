/* SPDX-License-Identifier: MIT */
/* A device that really pins pages, and so can show a stale registration. */
#ifndef CHECK_DEVICE_H
#define CHECK_DEVICE_H

#include <pindown/pindown.h>

enum { DEVICE_MAX_READ = 4096 };

/*
 * Each kind of device embeds this as its first member. The calls return 0 or a negative errno, with
 * pindown_last_error() set.
 */
struct device {
    struct pindown_cache *cache;
    unsigned access; /* what a get must ask for, so that read works */
    /* Copies up to DEVICE_MAX_READ bytes as the device sees them. Threads may call it at once. */
    int (*read)(struct device *device, const struct pindown_ref *ref, const void *addr, size_t len,
                void *out);
    /* Closes the cache and frees the device. If pindown_close() fails, both stay usable. */
    int (*close)(struct device *device);
};

/* Returns -ENODEV if this kind of device cannot pin here, or else as pindown_open() does. */
typedef int device_open_fn(const char *name, const struct pindown_options *options,
                           struct device **device);

/* Opens a private io_uring, which reads by writing fixed buffers to a pipe. It ignores the name. */
device_open_fn device_open_uring;

/*
 * Stores a new token in each page of the range, and reads it back through the reference. Returns
 * 1 if the device sees them all, 0 if it sees other pages, or an error.
 */
int device_sees_new_bytes(struct device *device, const struct pindown_ref *ref, void *addr,
                          size_t len);

#endif
