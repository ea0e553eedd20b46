/* SPDX-License-Identifier: MIT */
/*
 * A cache over an io_uring's table of fixed buffers. Part of libpindown-uring, with the conventions
 * of pindown.h. It needs Linux 5.19.
 *
 * Get a reference, pass pindown_uring_buf_index() to io_uring_prep_read_fixed() or a similar call,
 * and put the reference once the request's last completion has arrived.
 */
#ifndef PINDOWN_URING_H
#define PINDOWN_URING_H

#include <pindown/pindown.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The kernel's largest table. */
enum { PINDOWN_URING_MAX_SLOTS = 16384 };

/* Flags of an io_uring cache. */
enum {
    PINDOWN_URING_EXISTING_TABLE = 1, /* the program has registered the table, and lends slots */
};

struct pindown_uring_options {
    size_t size;
    uint32_t first_slot, slots; /* the cache's part of the table; 0 slots: up to the largest */
    uint64_t flags;
};

struct io_uring;

/**
 * Open a cache over a ring's fixed buffers.
 *
 * table and options may be NULL. The cache registers an empty table, and pindown_close() removes
 * it; with PINDOWN_URING_EXISTING_TABLE it only fills and empties the given slots of the program's
 * table. Close the cache before the ring. The kernel pins every buffer for writing, so a get of
 * read-only memory or of a shared mapping of a disk file fails with -EFAULT. A buffer is at most
 * 1 GiB. There is no peer, and remote rights grant nothing.
 *
 * Only the submitting thread of an IORING_SETUP_SINGLE_ISSUER ring can change its table. On other
 * threads a hit and a put work, a miss fails with -EEXIST, and an unpin waits for a later call by
 * the submitter. In a forked child a get fails with -ECHILD, and pindown_close() leaves the table
 * alone.
 *
 * Errors:
 *   -EINVAL      NULL, or slots that lie outside the table
 *   -E2BIG       a field or flag that this version does not know
 *   -EBUSY       the ring has a table already, and PINDOWN_URING_EXISTING_TABLE is not set
 *   -ENXIO       PINDOWN_URING_EXISTING_TABLE, and the ring has no table
 *   -EEXIST      a single-issuer ring, and this is not its submitting thread
 *   -EOPNOTSUPP  the kernel is too old
 *   other        as for pindown_open()
 */
PINDOWN_API int pindown_uring_open(struct io_uring *ring, const struct pindown_uring_options *table,
                                   const struct pindown_options *options,
                                   struct pindown_cache **cache);

/**
 * Give the buf_index of a reference from an io_uring cache.
 *
 * It is valid until the reference is put. pindown_list() gives the same number as an entry's
 * handle.
 */
PINDOWN_API int pindown_uring_buf_index(const struct pindown_ref *ref);

#ifdef __cplusplus
}
#endif

#endif
