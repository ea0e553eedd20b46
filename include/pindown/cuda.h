/* SPDX-License-Identifier: MIT */
/*
 * NVIDIA's memory, for any cache. Part of libpindown-cuda, with the conventions of pindown.h. It
 * loads the driver at run time, so a program needs no CUDA to be built or to start.
 */
#ifndef PINDOWN_CUDA_H
#define PINDOWN_CUDA_H

#include <pindown/pindown.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * Let a cache take any pointer that CUDA gives.
 *
 * Gets then take memory from cudaMalloc(), cuMemMap(), stream-ordered pools, cudaMallocManaged()
 * and cudaMallocHost(), on any GPU and from any thread. The backend's pin must be able to register
 * that: those of verbs and libfabric are, and pindown_pin_dmabuf() serves others. This call may
 * overlap no other call on the cache but pindown_put(), and lasts until the cache is closed.
 *
 * A kind of memory is cached only after a self-test, which frees some of it and sees its ids
 * change. pindown_describe() tells the results. The test runs once in a process, on a thread of its
 * own, and takes a few MiB of a GPU for a moment. That thread also sets CU_CTX_SYNC_MEMOPS on each
 * context.
 *
 * This call never initializes CUDA, and never makes a context. It is best made after the program
 * has done both, and before any kernel runs. Otherwise that work falls to the first get on a GPU,
 * which waits for it for at most 2 seconds; until it is done, gets there are not cached.
 *
 * Close the cache before a context is destroyed: that waits as long again for the thread. Remove an
 * arena before a part of it is unmapped for good, since a peer-memory driver may then end all of
 * its registration, and transfers in the rest would fail.
 *
 * Errors:
 *   -ENODEV  libcuda.so.1 cannot be loaded; the cache goes on as before
 *   -EEXIST  it is attached to this cache already
 *   other    as for pindown_adapter_add()
 */
PINDOWN_API int pindown_cuda_attach(struct pindown_cache *cache);

#ifdef __cplusplus
}
#endif

#endif
