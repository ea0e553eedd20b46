/* SPDX-License-Identifier: MIT */
/*
 * pindown for libfabric, with the conventions of pindown.h. A program uses it in one of two forms:
 *
 *   - a cache over a domain, in place of fi_mr_reg(): pindown_libfabric_disable_cache() before
 *     the first domain opens, then pindown_libfabric_open() and pindown_get();
 *   - its own fi_mr_reg() calls, unchanged, with pindown as the monitor under the provider's
 *     cache: pindown_libfabric_install_monitor() before the first domain opens.
 */
#ifndef PINDOWN_LIBFABRIC_H
#define PINDOWN_LIBFABRIC_H

#include <pindown/pindown.h>

#ifdef __cplusplus
extern "C" {
#endif

struct fi_info;
struct fid;
struct fid_domain;
struct fid_ep;
struct fid_fabric;
struct fid_mr;

/* Flags of pindown_libfabric_options. */
enum {
    /*
     * Open even if the provider's cache is on and has a monitor other than pindown's. Gets then go
     * straight to that cache, and are only as safe as its monitor.
     */
    PINDOWN_LIBFABRIC_ALLOW_PROVIDER_CACHE = 1,
};

struct pindown_libfabric_options {
    size_t size;
    struct fid_ep *endpoint; /* what regions are bound to; needed under FI_MR_ENDPOINT only */
    uint64_t mr_flags;       /* for every registration, such as FI_RMA_PMEM */
    uint64_t device;         /* fi_mr_attr's device, for PINDOWN_MEMORY_OTHER */
    uint32_t iface;          /* the enum fi_hmem_iface of that memory */
    uint32_t flags;
};

/* Flags of pindown_libfabric_info. */
enum {
    PINDOWN_LIBFABRIC_NEEDS_DESC = 1,     /* local buffers must be registered too */
    PINDOWN_LIBFABRIC_RAW_KEYS = 2,       /* peers need pindown_libfabric_raw_key() */
    PINDOWN_LIBFABRIC_PROVIDER_CACHE = 4, /* keys outlive fi_close(): exact requests are refused */
};

struct pindown_libfabric_info {
    size_t size;
    uint32_t flags;
    uint32_t implied; /* remote rights that the provider may add to send and receive buffers */
};

struct pindown_libfabric_monitor_options {
    size_t size;
    uint32_t monitor, flags; /* enum pindown_monitor; no flags yet */
};

struct pindown_libfabric_monitor_stats {
    size_t size;
    uint64_t hits;      /* cached registrations that libfabric was allowed to use again */
    uint64_t stale;     /* cached registrations that it was told to drop instead */
    uint64_t kept;      /* new registrations that it was allowed to cache */
    uint64_t deferred;  /* new ones not cached, since no watch was in place before they were made */
    uint64_t unwatched; /* new ones not cached, since their memory cannot be monitored */
    uint64_t dropped;   /* released ranges whose entries have all left libfabric's cache */
    uint64_t watches;   /* ranges that have a watch now */
};

/**
 * Switch off the providers' own registration cache, for the whole process.
 *
 * That cache gives every region full remote rights, keeps a key alive after fi_close(), and can be
 * stale. Call this before the first domain opens; calling it again does nothing. It initializes
 * libfabric, which reads its FI_ variables at that point. FI_MR_CACHE_MAX_COUNT=0 has the same
 * effect, or on EFA FI_EFA_MR_CACHE_ENABLE=0.
 *
 * EFA may fail to open a domain with no cache, and so may cxi if FI_MR_CACHE_MONITOR is set. On a
 * machine with such a device the providers' cache stays open, but keeps no host memory. A domain
 * that registers through it has PINDOWN_LIBFABRIC_PROVIDER_CACHE.
 *
 * Errors:
 *   -EBUSY   a domain with a cache is open, or another library has given libfabric a monitor
 *   -ENOSYS  this libfabric cannot import a monitor
 *   -ENOMEM  no memory
 */
PINDOWN_API int pindown_libfabric_disable_cache(void);

/**
 * Open a cache over a domain.
 *
 * info is what the domain was opened with, and is not kept. Either set of options may be NULL.
 * Close the cache with pindown_close() before closing the domain or the endpoint. The domain must
 * register synchronously (no FI_REG_MR event queue). Under FI_PROGRESS_CONTROL_UNIFIED, serialize
 * calls on the cache, pindown_put() included, as you do calls on the domain.
 *
 * Access 0 allows sends and RMA writes from the memory; PINDOWN_LOCAL_WRITE adds receives and RMA
 * reads into it. libfabric has one right for remote writes and atomics, so PINDOWN_REMOTE_WRITE
 * includes PINDOWN_REMOTE_ATOMIC, and PINDOWN_REMOTE_ATOMIC alone fails with -EINVAL. An exact
 * registration with remote rights gets no further ones, so do not use it for a local operation for
 * which the provider needs another remote right. While the provider's own cache is on, an exact get
 * fails with -EPERM, and so does a get on a GPU's memory. So does an exact get for fewer remote
 * rights than the provider gives every region.
 *
 * With a provider that pindown does not know, this calls pindown_libfabric_disable_cache() if
 * nothing else shows whether that cache is off.
 *
 * A device's memory (see adapter.h) is registered as a dma-buf, from libfabric 1.20 on, or failing
 * that by its address. Open the domain with FI_HMEM, or the provider may copy it with the CPU.
 *
 * Errors:
 *   -EINVAL  NULL, an incomplete info, or FI_MR_ENDPOINT without an endpoint
 *   -E2BIG   a field or flag that this version does not know
 *   -EBUSY   the provider's own cache is or may be on, and is full or under a monitor that is not
 *            pindown's
 *   other    as for pindown_open(), or the error of a test registration
 */
PINDOWN_API int pindown_libfabric_open(struct fid_domain *domain, const struct fi_info *info,
                                       const struct pindown_libfabric_options *fabric_options,
                                       const struct pindown_options *options,
                                       struct pindown_cache **cache);

/**
 * Open one cache over several domains, such as one on each NIC.
 *
 * Domain i has domains[i], infos[i] and, unless that array is NULL, fabric_options[i].
 * pindown_open_many() says how such a cache works. The functions below then take the view that
 * pindown_ref_on() gives, and never the reference itself. pindown_libfabric_describe() gives each
 * flag and right that any of the domains has. Arenas are registered with all of them at once only
 * if all are FI_THREAD_SAFE.
 *
 * Errors:
 *   other  as for pindown_libfabric_open() and pindown_open_many()
 */
PINDOWN_API int
pindown_libfabric_open_many(struct fid_domain *const *domains, const struct fi_info *const *infos,
                            const struct pindown_libfabric_options *const *fabric_options,
                            size_t count, const struct pindown_options *options,
                            struct pindown_cache **cache);

/**
 * Describe the registration rules of a cache's domain.
 *
 * Set info->size first.
 *
 * Errors:
 *   -EINVAL  NULL, the size is not set, or the cache is not from pindown_libfabric_open()
 */
PINDOWN_API int pindown_libfabric_describe(const struct pindown_cache *cache,
                                           struct pindown_libfabric_info *info);

/**
 * Give the descriptor for local operations on a reference's memory.
 *
 * It is valid under every mr_mode. As with the other calls that take a reference, the result lasts
 * until pindown_put(), and the reference must come from a cache that pindown_libfabric_open()
 * opened.
 */
PINDOWN_API void *pindown_libfabric_desc(const struct pindown_ref *ref);

/**
 * Give the key that a peer needs.
 *
 * Where the provider does not choose keys, it is random. Under FI_MR_RAW it is FI_KEY_NOTAVAIL.
 */
PINDOWN_API uint64_t pindown_libfabric_key(const struct pindown_ref *ref);

/**
 * Give the address by which a peer reaches a byte of a reference's memory.
 *
 * That is a virtual address or an offset, as mr_mode says. An offset counts from the start of the
 * registration, which may lie before the range that was asked for: never assume 0.
 */
PINDOWN_API uint64_t pindown_libfabric_addr(const struct pindown_ref *ref, const void *addr);

/**
 * Give the raw key, for the peer's fi_mr_map_raw().
 *
 * Returns its length, which is 0 unless mr_mode has FI_MR_RAW. Either output may be NULL.
 */
PINDOWN_API size_t pindown_libfabric_raw_key(const struct pindown_ref *ref, uint64_t *base_addr,
                                             const uint8_t **key);

/**
 * Give the region behind a reference.
 *
 * It belongs to the cache: do not close it.
 */
PINDOWN_API struct fid_mr *pindown_libfabric_mr(const struct pindown_ref *ref);

/**
 * Make pindown the memory monitor under the providers' own registration cache.
 *
 * From then on fi_mr_reg() keeps the promise of pindown_get(). Call this before the first domain
 * opens; it lasts until the process ends, and calling it again does nothing. options may be NULL.
 * It initializes libfabric, which reads its FI_ variables at that point. pindown replaces any
 * monitor named in FI_MR_CACHE_MONITOR, unless that is "disabled". Where no pindown monitor works,
 * or PINDOWN_MONITOR is "disabled", the providers' cache is switched off instead; after
 * pindown_libfabric_disable_cache() it stays off. Before libfabric 2.6, the first cached
 * registration starts one thread, with signals blocked.
 *
 * Errors:
 *   -EINVAL  a bad argument or variable, or the "manual" monitor
 *   -E2BIG   a field or flag that this version does not know
 *   -EBUSY   a domain with a cache is open, or another library has given libfabric a monitor
 *   -ENOSYS  this libfabric cannot import a monitor, or the one asked for by name does not work
 *            here
 *   -ENOMEM  no memory
 */
PINDOWN_API int
pindown_libfabric_install_monitor(const struct pindown_libfabric_monitor_options *options);

/**
 * Let the installed monitor see a fabric's registrations before they are made.
 *
 * libfabric asks a monitor about a range only after registering it, which is too late to cache that
 * registration safely. On the domains that this fabric opens from now on, the range is watched
 * first, so a new buffer is registered once and not twice. The call replaces fabric->ops, so no
 * other thread may be using the fabric. Calling it again does nothing.
 *
 * Errors:
 *   -EINVAL      NULL
 *   -EOPNOTSUPP  the fabric's table of operations has a size that this version does not know
 *   -ENOMEM      no memory
 */
PINDOWN_API int pindown_libfabric_follow(struct fid_fabric *fabric);

/**
 * Let another monitor work beside the installed one.
 *
 * libfabric has room for one imported monitor. Use *mr_cache as you would the result of fi_open()
 * for "mr_cache": import one monitor into it with fi_import_fid() before the first domain opens,
 * and close it with fi_close(). A registration is then reused only if both monitors allow it. The
 * other monitor's notify() takes no lock, and takes effect at the next registration.
 *
 * Errors:
 *   -EINVAL  NULL
 *   -ENOENT  pindown_libfabric_install_monitor() has not succeeded
 */
PINDOWN_API int pindown_libfabric_share_monitor(struct fid **mr_cache);

/**
 * Read the counters of the installed monitor.
 *
 * Set stats->size first. They stay 0 with providers that have no cache, such as tcp.
 *
 * Errors:
 *   -EINVAL  NULL, or the size is not set
 *   -ENOENT  pindown_libfabric_install_monitor() has not succeeded
 */
PINDOWN_API int pindown_libfabric_monitor_stats(struct pindown_libfabric_monitor_stats *stats);

#ifdef __cplusplus
}
#endif

#endif
