/* SPDX-License-Identifier: MIT */
/*
 * A cache over a libibverbs protection domain. Part of libpindown-verbs, with the conventions of
 * pindown.h.
 *
 * Get a reference, take the lkey or rkey from pindown_verbs_mr(), and put the reference once the
 * work request has completed. Regions are addressed by virtual address. A device's memory (see
 * adapter.h) is registered as a dma-buf, or failing that as peer memory.
 */
#ifndef PINDOWN_VERBS_H
#define PINDOWN_VERBS_H

#include <pindown/pindown.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Flags of a verbs cache. They apply to all of its regions. */
enum {
    PINDOWN_VERBS_RELAXED_ORDERING = 1, /* a hint, dropped where the device refuses it */
    PINDOWN_VERBS_ON_DEMAND = 2,        /* on-demand paging, for host memory */
};

struct pindown_verbs_options {
    size_t size;
    uint64_t flags;
};

struct pindown_verbs_info {
    size_t size;
    size_t max_len, max_regions; /* the device's own limits; 0: none */
    /* The access bits for the buffer that an RDMA read fills. iWARP needs remote write there. */
    uint32_t read_target_access;
    uint32_t fork; /* PINDOWN_BACKEND_FORK_HOLES, PINDOWN_BACKEND_FORK_MOVES, or 0 for neither */
};

struct ibv_mr;
struct ibv_pd;

/**
 * Open a cache over a protection domain.
 *
 * verbs and options may be NULL. Close the cache before the domain. Each access bit gives the
 * IBV_ACCESS bit of the same name; remote write and remote atomic add local write, as verbs
 * demands, and nothing else is added.
 *
 * The call registers one scratch page to learn whether libibverbs marks registered pages
 * MADV_DONTFORK, so any call of ibv_fork_init() must come first. If pages are marked, only arenas
 * and memory from pindown_pool_alloc() are cached. In a forked child a get fails with -ECHILD, and
 * pindown_close() leaves the parent's regions alone.
 *
 * Errors:
 *   -EINVAL      NULL
 *   -E2BIG       a field or flag that this version does not know
 *   -EOPNOTSUPP  PINDOWN_VERBS_ON_DEMAND, and the device has no on-demand paging
 *   -ENOMEM      no memory, or RLIMIT_MEMLOCK leaves no room for one page
 *   -EPERM       RLIMIT_MEMLOCK is 0
 *   other        the device's error, or as for pindown_open()
 */
PINDOWN_API int pindown_verbs_open(struct ibv_pd *pd, const struct pindown_verbs_options *verbs,
                                   const struct pindown_options *options,
                                   struct pindown_cache **cache);

/**
 * Open one cache over several protection domains, such as one on each NIC.
 *
 * Domain i is pds[i], and pindown_open_many() says how such a cache works. Its region of a
 * reference is pindown_verbs_mr() of the view that pindown_ref_on() gives, and never of the
 * reference itself. pindown_verbs_describe() tells what holds for all of the devices.
 *
 * Errors:
 *   other  as for pindown_verbs_open() and pindown_open_many()
 */
PINDOWN_API int pindown_verbs_open_many(struct ibv_pd *const *pds, size_t count,
                                        const struct pindown_verbs_options *verbs,
                                        const struct pindown_options *options,
                                        struct pindown_cache **cache);

/**
 * Give the memory region of a reference from a verbs cache.
 *
 * The region belongs to the cache, is valid until the reference is put, and may cover more than was
 * asked for. Do not deregister or change it. pindown_list() gives the same pointer as an entry's
 * handle. In the region of a dma-buf, addr is not the address: pindown_ref_range() gives that.
 */
PINDOWN_API struct ibv_mr *pindown_verbs_mr(const struct pindown_ref *ref);

/**
 * Tell what a verbs cache found out about its device.
 *
 * Set info->size first.
 *
 * Errors:
 *   -EINVAL  NULL, the size is not set, or the cache is not from pindown_verbs_open()
 */
PINDOWN_API int pindown_verbs_describe(const struct pindown_cache *cache,
                                       struct pindown_verbs_info *info);

#ifdef __cplusplus
}
#endif

#endif
