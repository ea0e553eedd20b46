/* SPDX-License-Identifier: MIT */
/*
 * The registration cache.
 *
 * Calls return 0 or a negative errno; pindown_last_error() then names the cause. Outputs are
 * written only on success. A struct that the caller fills starts with its own size and may grow at
 * its end: zero means "default", and a non-zero field that this library does not know is -E2BIG.
 *
 * Any calls on a cache may overlap, from any threads, except that pindown_close() may overlap only
 * pindown_put(). None may be made from a signal handler.
 */
#ifndef PINDOWN_PINDOWN_H
#define PINDOWN_PINDOWN_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PINDOWN_VERSION "1.0.0"

/* The jump through the PLT is a measurable part of a hit. */
#if defined(__GNUC__) && !defined(__clang__)
#define PINDOWN_API __attribute__((visibility("default"), noplt))
#else
#define PINDOWN_API __attribute__((visibility("default")))
#endif

enum pindown_monitor {
    PINDOWN_MONITOR_AUTO,        /* the best that works here */
    PINDOWN_MONITOR_STRICT,      /* hooks, events, and a probe on each hit */
    PINDOWN_MONITOR_USERFAULTFD, /* events and the probe; patches nothing */
    PINDOWN_MONITOR_MEMHOOKS,    /* hooks alone; no thread */
    PINDOWN_MONITOR_MANUAL,      /* the program calls pindown_invalidate() */
    PINDOWN_MONITOR_DISABLED,    /* caches nothing */
};

/* Access bits. 0: the local device only reads. Remote write and atomic include local write. */
enum {
    PINDOWN_LOCAL_WRITE = 1,
    PINDOWN_REMOTE_READ = 2,
    PINDOWN_REMOTE_WRITE = 4,
    PINDOWN_REMOTE_ATOMIC = 8,
};

/* Flags of a request. */
enum {
    PINDOWN_REQUEST_EXACT = 1,  /* these bytes and rights, shared with nobody, ended at put */
    PINDOWN_REQUEST_LOOKUP = 2, /* never register: -ENOENT unless it is a hit */
    PINDOWN_REQUEST_SHARED = 4, /* cache shared and file memory too; the caller never truncates */
    PINDOWN_REQUEST_DEVICE = 8, /* set by the cache for pin() only: identify() claimed the range */
};

struct pindown_request {
    size_t size;
    void *addr;
    size_t len;
    uint32_t access, flags;
};

/* Flags of a backend. */
enum {
    PINDOWN_BACKEND_FORK_SAFE = 1,  /* pin and unpin also work in a forked child */
    PINDOWN_BACKEND_FORK_HOLES = 2, /* a child lacks pinned pages: cache only pool memory */
    PINDOWN_BACKEND_FORK_MOVES = 4, /* a write after fork() moves a pinned page: invalidate all */
    PINDOWN_BACKEND_ANY_THREAD = 8, /* a call on another cache may unpin, to share the lock limit */
};

/*
 * A device. pin and unpin return 0 or a negative errno. They run only inside the program's own
 * pindown calls, with no pindown lock held and thread cancellation off, and may allocate, block and
 * unmap. When pin says -ENOMEM, -ENOSPC or -EAGAIN, idle entries are evicted and it is called
 * again. A registration whose unpin failed stays counted and is tried again later.
 */
struct pindown_backend {
    size_t size;
    int (*pin)(void *ctx, const struct pindown_request *req, void **handle);
    int (*unpin)(void *ctx, void *handle);
    size_t max_len, max_regions, alignment; /* the device's own limits; 0: none */
    uint64_t flags;
    /* Optional. Frees ctx at the end of a successful pindown_close(), in a forked child too. */
    void (*release)(void *ctx);
    /* Access bits that the device grants unasked. A request that gains a remote one is remote. */
    uint32_t implied_always, implied_by_local_write, implied_by_remote_read,
        implied_by_remote_write;
};

enum pindown_log_level {
    PINDOWN_LOG_DEFAULT, /* PINDOWN_LOG; if unset, warnings with a callback and silence without */
    PINDOWN_LOG_OFF,
    PINDOWN_LOG_ERROR,
    PINDOWN_LOG_WARN,
    PINDOWN_LOG_INFO,
    PINDOWN_LOG_DEBUG,
};

/* An allocation of memory that is not the host's. Its id is never used for another. */
struct pindown_allocation {
    void *base;
    size_t len;
    uint64_t id;
};

/* Flags of the options. */
enum {
    PINDOWN_OPTION_CACHE_FIRST_USE = 1, /* no effect: a first use is always cached */
};

/* Options override the environment. */
struct pindown_options {
    size_t size;
    size_t max_bytes, max_regions; /* SIZE_MAX: no limit */
    uint32_t monitor, flags;       /* enum pindown_monitor; PINDOWN_OPTION_ bits */
    /* Optional. Gets messages in place of stderr, with no lock held and never from a hook. */
    void (*log)(void *ctx, enum pindown_log_level level, const char *message);
    /*
     * Optional. Asked on every get, with no lock held: 0 and the allocation for device memory,
     * -ENOENT for host memory. Any other error fails the get.
     */
    int (*identify)(void *ctx, const void *addr, struct pindown_allocation *allocation);
    void *ctx; /* for log and identify */
    uint32_t log_level, reserved;
};

/* Made and owned by the library; may grow. */
struct pindown_ref {
    void *handle; /* what the backend's pin gave */
};

/* Why a request got a registration of its own, which ends at pindown_put(). */
enum pindown_uncached {
    PINDOWN_UNCACHED_DISABLED,     /* the monitor is "disabled", or has stopped working */
    PINDOWN_UNCACHED_EXACT,        /* PINDOWN_REQUEST_EXACT */
    PINDOWN_UNCACHED_SHARED,       /* shared or file memory without PINDOWN_REQUEST_SHARED */
    PINDOWN_UNCACHED_UNWATCHABLE,  /* the kernel refused to watch or describe the mapping */
    PINDOWN_UNCACHED_RACE,         /* a release touched the range while it was being pinned */
    PINDOWN_UNCACHED_MAP_COUNT,    /* the process has too many mappings */
    PINDOWN_UNCACHED_LOCK_LIMIT,   /* idle pins would pass half of RLIMIT_MEMLOCK */
    PINDOWN_UNCACHED_FORK,         /* PINDOWN_BACKEND_FORK_HOLES, and not pool memory */
    PINDOWN_UNCACHED_SINGLE_USE,   /* never counted */
    PINDOWN_UNCACHED_INACCESSIBLE, /* PROT_NONE, so probably a GPU pointer with no identify() */
    PINDOWN_UNCACHED_SLOTS = 16,   /* room in pindown_stats; not a reason */
};

/* Every successful get is one hit or one miss. */
struct pindown_stats {
    size_t size;
    uint64_t hits, misses;
    uint64_t evictions, invalidations, merges; /* cached entries that ended, by cause */
    uint64_t pins, unpins, failed_pins, failed_unpins;
    uint64_t bytes_registered;                 /* by all pins so far, in whole pages */
    uint64_t regions, bytes_pinned;            /* now, as the limits count them */
    uint64_t max_regions, max_bytes;           /* the limits in force */
    uint64_t uncached[PINDOWN_UNCACHED_SLOTS]; /* misses that were not kept, by reason */
    /* They add up to hits. A slow one had to search, wait, unpin or make a system call. */
    uint64_t fast_hits, slow_hits;
};

/* Flags of a listed entry. */
enum {
    PINDOWN_ENTRY_CACHED = 1, /* a get can find it */
    PINDOWN_ENTRY_HELD = 2,
    PINDOWN_ENTRY_STALE = 4,
};

/* Made by the library; may grow. */
struct pindown_entry {
    void *addr;
    size_t len;
    void *handle;
    uint32_t access, flags;
};

/* The means that a monitor uses. */
enum {
    PINDOWN_USES_HOOKS = 1,
    PINDOWN_USES_EVENTS = 2,
    PINDOWN_USES_PROBE = 4,
};

struct pindown_monitor_info {
    size_t size;
    uint32_t monitor; /* the one in force; AUTO stands for its first choice, hooks and events */
    uint32_t uses;
    char why[512]; /* what was chosen, and why each better choice failed */
};

struct pindown_cache;

/**
 * Open a cache for one device or protection domain.
 *
 * The backend and the options (or NULL) are copied; ctx is passed to the backend's functions. The
 * first open of a process starts the monitor and proves that it works. A process can have 2,000
 * caches and watchers open. With no byte limit given, the idle pins of all such caches together
 * stay under half of an enforced RLIMIT_MEMLOCK.
 *
 * Errors:
 *   -EINVAL  a bad argument, or a bad value in a PINDOWN_ variable
 *   -E2BIG   a field or flag that this version does not know
 *   -ENOSYS  the monitor asked for by name does not work here
 *   -EMFILE  too many caches and watchers
 *   -ENOMEM  no memory or address space
 */
PINDOWN_API int pindown_open(const struct pindown_backend *backend, void *ctx,
                             const struct pindown_options *options, struct pindown_cache **cache);

/**
 * Get a reference to a registration that covers a range.
 *
 * If a release of pages returned before this call, or the program was handed the same addresses
 * anew, the reference names the pages that the CPU sees now. Memory for which that cannot be
 * promised gets a registration of its own, which ends at pindown_put(). A cached remote key
 * outlives pindown_put() and free(): where a peer must lose access, ask pindown_get_ex() for an
 * exact registration.
 *
 * Errors:
 *   -EINVAL    NULL, length 0, a range that wraps, unknown access bits, or a range that the
 *              device's alignment would widen: at all for remote rights, else past its pages
 *   -EFAULT    part of the range is not mapped; an unmap without libc may be left to pin to find
 *   -EMSGSIZE  the range is larger than the device or the byte limit can ever take
 *   -ENOSPC    a limit is reached and nothing is left to evict
 *   -ECHILD    the cache came through fork(), and its backend is not fork-safe
 *   other      what the backend's pin returned
 */
PINDOWN_API int pindown_get(struct pindown_cache *cache, const void *addr, size_t len,
                            unsigned access, struct pindown_ref **ref);

/**
 * Get a reference, with request flags.
 *
 * Otherwise the same as pindown_get(), whose errors it shares.
 *
 * Errors:
 *   -ENOENT  PINDOWN_REQUEST_LOOKUP, and no entry covers the range
 *   -EINVAL  unknown flags, or PINDOWN_REQUEST_LOOKUP with PINDOWN_REQUEST_EXACT
 *   -E2BIG   a field that this version does not know
 */
PINDOWN_API int pindown_get_ex(struct pindown_cache *cache, const struct pindown_request *req,
                               struct pindown_ref **ref);

/**
 * Give a reference back.
 *
 * Any thread may do so, once for each get, also after the thread that got it has ended. NULL, and
 * a reference inherited through fork(), are ignored. It unpins, and so may block, only when the
 * registration is not cached, or no longer is.
 */
PINDOWN_API void pindown_put(struct pindown_ref *ref);

/**
 * Tell what is really registered behind a reference.
 *
 * That is at least the range asked for. Either output may be NULL.
 */
PINDOWN_API void pindown_ref_range(const struct pindown_ref *ref, void **addr, size_t *len);

/**
 * Ask whether a held registration has lost pages.
 *
 * Returns 1 if any part of what is registered was, or may have been, released or invalidated since
 * it was pinned, and 0 if not.
 *
 * Errors:
 *   -ENODATA  nothing watches this memory, so there is no answer
 */
PINDOWN_API int pindown_ref_stale(const struct pindown_ref *ref);

/**
 * Forget every entry that overlaps a range.
 *
 * Idle ones are unpinned before this returns, and held ones at their last pindown_put(). One whose
 * unpin fails is tried again later; pindown_invalidate_notify() waits for those too.
 *
 * Errors:
 *   -EINVAL  length 0, or a range that wraps
 */
PINDOWN_API int pindown_invalidate(struct pindown_cache *cache, const void *addr, size_t len);

/**
 * Invalidate a range, and be told when it is really unpinned.
 *
 * unpinned(ctx) is called once, when every registration that overlapped the range at the time of
 * this call has ended: inside this call, or inside the call on the cache or the pindown_put() that
 * ends the last of them, on any thread. No lock is held then. It must not close the cache.
 *
 * Errors:
 *   -EINVAL  length 0, a range that wraps, or no callback
 *   -ENOMEM  no memory; the range is invalidated, and the callback is never called
 */
PINDOWN_API int pindown_invalidate_notify(struct pindown_cache *cache, const void *addr, size_t len,
                                          void (*unpinned)(void *ctx), void *ctx);

/**
 * Unpin all that nobody holds.
 *
 * It also takes the userfaultfd off the mappings in which nothing is cached or watched any more.
 *
 * Errors:
 *   other  the first error of the backend's unpin; that registration is tried again later
 */
PINDOWN_API int pindown_trim(struct pindown_cache *cache);

/**
 * Unpin everything and free the cache.
 *
 * After an error the cache is still usable. NULL is ignored.
 *
 * Errors:
 *   -EBUSY  references are held
 *   other   the first error of the backend's unpin
 */
PINDOWN_API int pindown_close(struct pindown_cache *cache);

/**
 * Read a cache's counters.
 *
 * Set stats->size first.
 *
 * Errors:
 *   -EINVAL  NULL, or the size is not set
 */
PINDOWN_API int pindown_stats(struct pindown_cache *cache, struct pindown_stats *stats);

/**
 * List a cache's registrations.
 *
 * visit sees a snapshot, in order of address, with no lock held. If it returns non-zero, the
 * listing stops and returns that value.
 *
 * Errors:
 *   -EINVAL  NULL
 *   -ENOMEM  no memory for the snapshot
 */
PINDOWN_API int pindown_list(struct pindown_cache *cache,
                             int (*visit)(void *ctx, const struct pindown_entry *entry), void *ctx);

/**
 * Tell which monitor a cache uses, and why.
 *
 * Set info->size first. The answer changes if another library switches the hooks off.
 *
 * Errors:
 *   -EINVAL  NULL, or the size is not set
 *   -ECHILD  the cache came through fork(), and its backend is not fork-safe
 */
PINDOWN_API int pindown_describe(struct pindown_cache *cache, struct pindown_monitor_info *info);

/**
 * Give the ctx that a cache was opened with.
 *
 * For backends. If the cache's pin function is not the one given, it belongs to another backend,
 * and the result is NULL.
 */
PINDOWN_API void *pindown_backend_ctx(const struct pindown_cache *cache,
                                      int (*pin)(void *ctx, const struct pindown_request *req,
                                                 void **handle));

/**
 * Name a monitor as PINDOWN_MONITOR spells it.
 *
 * The result is NULL for a value past the last monitor.
 */
PINDOWN_API const char *pindown_monitor_name(enum pindown_monitor monitor);

/**
 * Name a reason for not caching, in one word.
 *
 * The result is NULL for a value past the last reason.
 */
PINDOWN_API const char *pindown_uncached_name(enum pindown_uncached reason);

/**
 * Say in words why this thread's last pindown call failed.
 *
 * The text is one line with no control characters, and lasts until the thread's next call.
 */
PINDOWN_API const char *pindown_last_error(void);

/**
 * Set the text of pindown_last_error(), and return error.
 *
 * For backends and other libraries on top of the cache. What a failing pin sets becomes part of
 * the get's own message. The arguments may include pindown_last_error(). Text past 511 bytes is
 * cut, and control characters become '?'.
 */
PINDOWN_API int pindown_fail(int error, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/**
 * Copy a struct that starts with its own size, whichever version its caller was built with.
 *
 * For libraries on top of the cache. Fields that from lacks become zero; from may be NULL. what
 * names the struct in the message.
 *
 * Errors:
 *   -EINVAL  the size is not set, or is above 4096
 *   -E2BIG   a field past to_size is not zero
 */
PINDOWN_API int pindown_read_struct(const char *what, const void *from, size_t to_size, void *to);

/**
 * Give the version of the library that is loaded.
 */
PINDOWN_API const char *pindown_version(void);

#ifdef __cplusplus
}
#endif

#endif
