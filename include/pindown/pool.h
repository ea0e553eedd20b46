/* SPDX-License-Identifier: MIT */
/*
 * A pool of buffers for registration. They come from mmap and share no page with anything outside
 * their pool. So where registered pages are left out of a forked child (MADV_DONTFORK), the child
 * loses no part of its heap. Part of libpindown, with the conventions of pindown.h.
 *
 * Small buffers share slabs of 256 KiB (2 MiB with huge pages). A buffer larger than half a slab
 * has a slab to itself. A pindown_get() on a buffer registers its whole slab, if the request has no
 * remote rights or exactly the pool's, so that gets on the slab's other buffers are hits. Under a
 * byte limit or an enforced lock limit, that takes PINDOWN_OPTION_WIDEN. A peer that has the key of
 * one buffer can therefore reach the others: give each trust domain a pool of its own.
 *
 * Any calls on a pool may overlap, from any threads, except pindown_pool_close(). A forked child
 * can allocate from an inherited pool, and gets new slabs. It may free the parent's buffers, whose
 * addresses then stay mapped, but must not touch them if the backend has
 * PINDOWN_BACKEND_FORK_HOLES.
 */
#ifndef PINDOWN_POOL_H
#define PINDOWN_POOL_H

#include <pindown/pindown.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Flags of a pool. */
enum {
    PINDOWN_POOL_HUGE_PAGES = 1, /* 2 MiB pages: reserved while they last, then transparent */
};

struct pindown_pool_options {
    size_t size;
    uint32_t access; /* the remote rights that any byte of the pool may be given */
    uint32_t flags;
    size_t keep_bytes; /* of empty slabs; 0: keep one slab while any buffer is allocated */
};

struct pindown_pool;

/**
 * Open a pool of registrable buffers.
 *
 * options may be NULL. Nothing is mapped until the first allocation.
 *
 * Errors:
 *   -EINVAL  NULL, or unknown access bits
 *   -E2BIG   a field or flag that this version does not know
 *   -ENOMEM  no memory
 */
PINDOWN_API int pindown_pool_open(const struct pindown_pool_options *options,
                                  struct pindown_pool **pool);

/**
 * Allocate a buffer from a pool.
 *
 * It is aligned to 64 bytes, and to a page if it is at least that large. It is not cleared,
 * and may hold what an earlier buffer of this pool held.
 *
 * Errors:
 *   -EINVAL  NULL, or length 0
 *   -ENOMEM  no memory
 */
PINDOWN_API int pindown_pool_alloc(struct pindown_pool *pool, size_t len, void **buffer);

/**
 * Give a buffer back to its pool.
 *
 * NULL is ignored. Empty slabs are unmapped, except for those that keep_bytes covers. A slab that
 * held a single large buffer is always unmapped.
 *
 * Errors:
 *   -EINVAL  not a buffer that is allocated from this pool
 */
PINDOWN_API int pindown_pool_free(struct pindown_pool *pool, void *buffer);

/**
 * Free a pool and all of its buffers.
 *
 * NULL is ignored.
 */
PINDOWN_API void pindown_pool_close(struct pindown_pool *pool);

#ifdef __cplusplus
}
#endif

#endif
