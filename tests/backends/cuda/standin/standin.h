/* SPDX-License-Identifier: MIT */
/*
 * A stand-in for NVIDIA's libcuda.so.1, with two GPUs. As with the real one, the CPU cannot access
 * their addresses. The pages are a memfd's, and are mapped a second time in a window, as if in a
 * PCIe BAR, where they can really be pinned.
 *
 * CUDA_STANDIN, read by cuInit(), lists modes. Each is an answer that NVIDIA's manual leaves open,
 * or a fault that it does not rule out.
 */
#ifndef TESTS_CUDA_STANDIN_H
#define TESTS_CUDA_STANDIN_H

#include <cuda.h>
#include <stdbool.h>

enum { STANDIN_GPUS = 2, GRANULE = 64 << 10 };

/* clang-format off */
#define STANDIN_MODES(X) \
    X(id_of_reservation)     /* a mapping has the BUFFER_ID of its reservation */ \
    X(id_of_pool)            /* all that comes from a pool has one BUFFER_ID */ \
    X(malloc_id_reused)      /* cuMemAlloc() gives each address the same BUFFER_ID again */ \
    X(block_id_reused)       /* the MEMORY_BLOCK_ID of a block that has ended comes again */ \
    X(no_block_id)           /* it is always 0 */ \
    X(ids_run_out)           /* mappings past the first few all have the same ids */ \
    X(mappings_merge)        /* the MAPPING_ attributes give the whole reservation */ \
    X(no_mapping)            /* they are not written */ \
    X(refuses_undocumented)  /* cuPointerGetAttributes() fails for them and MEMORY_BLOCK_ID */ \
    X(needs_context)         /* it fails on a thread with no context */ \
    X(silent_without_context) /* it gives zeros there */ \
    X(pool_looks_malloced)   /* a pool's memory has no MEMPOOL_HANDLE, and is fit for legacy IPC */ \
    X(frees_unmap)           /* a free maps over the addresses, which hooks can see */ \
    X(revokes)               /* a free ends each registration that has a part of it */ \
    X(no_export)             /* there is no dma-buf */ \
    X(no_context_flag)       /* cuCtxSetFlags() is not supported */ \
    X(flags_of_registered)   /* cuMemHostGetFlags() also works after cuMemHostRegister() */ \
    X(host_free_punches)     /* cuMemFreeHost() keeps the mapping, and drops its pages unseen */
/* clang-format on */

/* Where the pages that are behind an address now can be read, written and pinned. */
char *standin_window(const void *addr);

/* Keeps the memory under a range from being allocated again. NULL if a part is not mapped. */
struct standin_hold *standin_hold(const void *addr, size_t len);
bool standin_is_revoked(const struct standin_hold *hold);
void standin_let_go(struct standin_hold *hold);

/* Memory such as a graph's: it keeps its address and its ids, and gets new pages at each call. */
CUdeviceptr standin_launch_graph(void);
/* Whether a copy to this address has arrived when it returns. */
bool standin_synchronizes(const void *addr);

extern struct standin {
    _Atomic size_t capacity;       /* of each GPU, in bytes */
    _Atomic bool kernel_runs;      /* cuMemFree() and cuCtxSetFlags() wait for as long as it does */
    _Atomic unsigned long queries; /* calls of cuPointerGetAttributes() */
    _Atomic bool initialized;
} standin;

#endif
