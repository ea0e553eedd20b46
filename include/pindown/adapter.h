/* SPDX-License-Identifier: MIT */
/*
 * Device memory, such as a GPU's. Part of libpindown, with the conventions of pindown.h.
 *
 * An adapter tells a cache about one driver's memory; pindown/cuda.h has that for NVIDIA's. The
 * driver divides its memory into "pieces": allocations, or the mappings in a reservation. A get may
 * span adjacent pieces of one device, and is a hit only if each piece under it still has its ids.
 */
#ifndef PINDOWN_ADAPTER_H
#define PINDOWN_ADAPTER_H

#include <pindown/pindown.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Whose memory it is. Each device of each kind has its own limit and its own eviction. */
enum pindown_memory_kind {
    PINDOWN_MEMORY_HOST,
    PINDOWN_MEMORY_OTHER, /* also what the identify of pindown_options reports, as device 0 */
    PINDOWN_MEMORY_CUDA,
    PINDOWN_MEMORY_ROCM,
    PINDOWN_MEMORY_LEVEL_ZERO,
};

/* The most adapters of a cache, devices of a kind, and pieces under a get or an arena's piece. */
enum { PINDOWN_MAX_ADAPTERS = 4, PINDOWN_MAX_DEVICES = 64, PINDOWN_MAX_PIECES = 1 << 20 };

/* Flags of memory. */
enum {
    PINDOWN_MEMORY_UNPROVED = 1, /* its ids may stay when its pages change, so it is not cached */
    PINDOWN_MEMORY_MANAGED = 2,  /* its pages move between the host and the device */
    /*
     * The driver may end a whole registration when one of its pieces is freed. Unless it is an
     * arena's, a registration then serves only gets that touch all of its pieces.
     */
    PINDOWN_MEMORY_REVOCABLE = 4,
    PINDOWN_MEMORY_DMABUF_ONLY = 8, /* a backend must not register it by its address */
    /* These two are for the host's memory, in a cache that has PINDOWN_SHARED_AUTO. */
    PINDOWN_MEMORY_CHECKED = 16, /* it is treated as under PINDOWN_SHARED_CHECK */
    PINDOWN_MEMORY_TRUSTED = 32, /* it is treated as under PINDOWN_SHARED_TRUST */
};

/* A piece. The library allocates this, filled with zeros. Later versions may add fields. */
struct pindown_memory {
    void *base;
    size_t len;
    uint64_t ids[3]; /* together, these must differ whenever any of its pages does */
    uint32_t kind;   /* enum pindown_memory_kind */
    uint32_t device, flags;
    uint32_t reserved;
};

/*
 * All but identify are optional. They return 0 or a negative errno, run inside the program's own
 * pindown calls with no pindown lock held, and may run on several threads at once. A hit does not
 * turn thread cancellation off, so identify and has_ids must not reach a cancellation point.
 */
struct pindown_adapter {
    size_t size;
    /*
     * Describes the piece at addr, or returns -ENOENT if the driver has none there. Each hit calls
     * it, or has_ids, once for each piece, and it also sees addresses that were freed long ago. A
     * fast hit on the host's memory calls neither. It may report host memory too, for prepare to
     * see. With -ENODATA, which says that it cannot tell just now, a get goes on as after -ENOENT,
     * but no entry is taken to be freed.
     */
    int (*identify)(void *ctx, const void *addr, struct pindown_memory *memory);
    /* Readies the piece that identify gave for addr, before it is registered. It may add flags. */
    int (*prepare)(void *ctx, const void *addr, struct pindown_memory *memory);
    /*
     * Gives a new descriptor of a dma-buf that has memory->base at *offset, and memory->len bytes
     * from there on. That is a range of whole pages of the host, which may span pieces.
     */
    int (*export_dmabuf)(void *ctx, const struct pindown_memory *memory, int *fd, uint64_t *offset);
    /* Writes what is cached, and why the rest is not, for pindown_describe() and the log. */
    void (*describe)(void *ctx, char *text, size_t size);
    /* Frees ctx in a successful pindown_close(), in a forked child too. */
    void (*release)(void *ctx);
    /*
     * A quicker test for hits, in place of identify: 1 if that would give these ids for addr, which
     * is the get's last byte in the piece. After any other result, identify decides. If a piece can
     * lose its first pages and keep the rest, its base must be one of the ids.
     */
    int (*has_ids)(void *ctx, const void *addr, const uint64_t ids[3]);
};

/**
 * Let a cache take a driver's memory.
 *
 * The adapter is copied, and ctx is passed to its functions. The cache asks the identify of its
 * options first, and then the adapters in the order in which they were added. This call may overlap
 * no other call on the cache but pindown_put().
 *
 * Errors:
 *   -EINVAL  NULL, or the adapter has no identify
 *   -E2BIG   a field that this version does not know
 *   -EEXIST  the cache has this adapter's identify with this ctx already
 *   -ENOSPC  the cache has PINDOWN_MAX_ADAPTERS
 */
PINDOWN_API int pindown_adapter_add(struct pindown_cache *cache,
                                    const struct pindown_adapter *adapter, void *ctx);

/**
 * Report that device memory is being freed.
 *
 * The entries on it are invalidated, and the cache's next get unpins them. Unlike
 * pindown_invalidate(), this takes no lock and calls nothing, so a driver's callback may use it.
 * Without it, they only stay registered for longer. NULL is ignored.
 */
PINDOWN_API void pindown_adapter_freed(struct pindown_cache *cache, const void *addr, size_t len);

/**
 * Tell a backend's pin whose memory it is to register.
 *
 * req must be the very pointer that pin was given, and the result lasts until pin returns. For a
 * device's memory it is the first piece, with the flags of all. For the host's it is all zeros.
 */
PINDOWN_API const struct pindown_memory *pindown_pin_memory(const struct pindown_request *req);

/**
 * Export, for a backend's pin, the memory that it is to register.
 *
 * req must be the very pointer that pin was given. *offset is where req->addr lies in the dma-buf.
 * The caller closes *fd, and may do so as soon as it has registered.
 *
 * Errors:
 *   -ENOENT  the memory is the host's, or its adapter has no export_dmabuf
 *   other    the error of the adapter's export_dmabuf
 */
PINDOWN_API int pindown_pin_dmabuf(const struct pindown_request *req, int *fd, uint64_t *offset);

#ifdef __cplusplus
}
#endif

#endif
