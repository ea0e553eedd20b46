/* SPDX-License-Identifier: MIT */
/*
 * The registration cache. pindown_get() gives a reference to a registration that covers a buffer,
 * and pindown_put() gives it back. A registration is "held" while it has a reference, and "idle"
 * otherwise. A "release" is any call that takes the pages from behind an address, such as munmap()
 * or a free() that unmaps. A monitor reports releases to the cache. See pindown(7).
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
#include <sys/uio.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PINDOWN_VERSION "1.1.0"

/* noplt, because a jump through the PLT would be a measurable part of a hit's cost. */
#if defined(__GNUC__) && !defined(__clang__)
#define PINDOWN_API __attribute__((visibility("default"), noplt))
#else
#define PINDOWN_API __attribute__((visibility("default")))
#endif

/*
 * How a cache learns of releases. Hooks are patches to libc's memory calls. Events come from a
 * userfaultfd, and a thread of pindown's reads them. The probe is a system call that asks whether
 * an event is pending.
 */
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

/*
 * Flags of a request.
 *
 * With PINDOWN_REQUEST_SHARED, shared and file memory is cached, and this get does not check it.
 * The caller vouches that, while the memory is mapped, its file is not truncated and has no hole
 * punched in it: not by another process, MADV_REMOVE included; nor in this one by open() with
 * O_TRUNC, by io_uring, or by a system call made without libc. It need not vouch for this process's
 * own ftruncate(), truncate(), fallocate() and madvise(). Hooks see those, and where they cannot,
 * hits are checked after all. Only if that is impossible too must it vouch for them; the cache then
 * warns.
 */
enum {
    PINDOWN_REQUEST_EXACT = 1,  /* just these bytes and rights; not shared; unpinned at put */
    PINDOWN_REQUEST_LOOKUP = 2, /* never register: -ENOENT unless it is a hit */
    PINDOWN_REQUEST_SHARED = 4, /* shared and file memory is trusted, as above */
    PINDOWN_REQUEST_DEVICE = 8, /* only for pin(), set by the cache: this is device memory */
};

struct pindown_request {
    size_t size;
    void *addr;
    size_t len;
    uint32_t access, flags;
};

/* Flags of a backend. */
enum {
    PINDOWN_BACKEND_FORK_SAFE = 1,     /* pin and unpin also work in a forked child */
    PINDOWN_BACKEND_FORK_HOLES = 2,    /* pins are MADV_DONTFORK: cache only pools and arenas */
    PINDOWN_BACKEND_FORK_MOVES = 4,    /* fork() makes pinned pages copy-on-write: invalidate all */
    PINDOWN_BACKEND_ANY_THREAD = 8,    /* calls on other caches may unpin, on any thread */
    PINDOWN_BACKEND_FORK_UNPINS = 16,  /* fork() may unpin, on any thread, to spare copying */
    PINDOWN_BACKEND_USER_LIMIT = 32,   /* pins are charged to the user, and by whole huge pages */
    PINDOWN_BACKEND_PLAIN_ERRORS = 64, /* a lack of regions is -ENOSPC, and of memory -ENOMEM */
    PINDOWN_BACKEND_PINNING_THREAD = 128, /* as ANY_THREAD, on the thread of the last pin */
    PINDOWN_BACKEND_ON_DEMAND = 256,      /* it pins no page, so none is faulted in for it */
};

/*
 * How to register memory with a device. pin and unpin return 0 or a negative errno. They run only
 * inside the program's own pindown calls (or its fork(), with PINDOWN_BACKEND_FORK_UNPINS), with no
 * pindown lock held and thread cancellation off, and may allocate, block and unmap. Only for an
 * arena on several domains, with PINDOWN_BACKEND_ANY_THREAD, does pin run on helper threads. When
 * pin returns -ENOMEM, -ENOSPC or -EAGAIN, the cache evicts idle entries and calls it again. So it
 * does for -EFAULT and -EIO, unless the range is at fault. If unpin fails, the registration still
 * counts against the limits, and the unpin is retried later.
 */
struct pindown_backend {
    size_t size;
    int (*pin)(void *ctx, const struct pindown_request *req, void **handle);
    int (*unpin)(void *ctx, void *handle);
    size_t max_len, max_regions, alignment; /* the device's own limits; 0: none */
    uint64_t flags;
    /* Optional. Frees ctx at the end of a successful pindown_close(), in a forked child too. */
    void (*release)(void *ctx);
    /*
     * Access bits that the device grants without being asked: always, or along with the named bit.
     * A request that gains a remote right in this way is treated as if it had asked for it.
     */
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

/* An allocation of device memory, such as a GPU's. No other allocation may ever get its id. */
struct pindown_allocation {
    void *base;
    size_t len;
    uint64_t id;
};

/* Flags of the options. */
enum {
    PINDOWN_OPTION_CACHE_FIRST_USE = 1, /* no effect: a first use is always cached */
    PINDOWN_OPTION_KEEP_AT_FORK = 2, /* idle registrations stay, and a fork() copies their pages */
    PINDOWN_OPTION_WIDEN = 4, /* pin whole slabs, allocations and merged ranges under a limit too */
    PINDOWN_OPTION_MERGE_REMOTE = 8, /* overlapping requests with the same remote rights merge */
};

/*
 * What a get without PINDOWN_REQUEST_SHARED does with shared and file memory. A "checked" hit asks
 * the kernel whether its pages are still the file's, and so sees what any process does to the file.
 */
enum pindown_shared {
    /* Checked, unless the get has a remote right, or the file is on a disk or can be sealed. */
    PINDOWN_SHARED_AUTO,
    PINDOWN_SHARED_CHECK, /* checked in those cases too */
    PINDOWN_SHARED_TRUST, /* as if it had the flag */
    PINDOWN_SHARED_NEVER, /* not cached, even in an arena */
};

/* Options override the environment. */
struct pindown_options {
    size_t size;
    size_t max_bytes, max_regions; /* SIZE_MAX: no limit */
    uint32_t monitor, flags;       /* enum pindown_monitor; PINDOWN_OPTION_ bits */
    /* Optional. Gets messages in place of stderr, with no lock held and never from a hook. */
    void (*log)(void *ctx, enum pindown_log_level level, const char *message);
    /*
     * Optional. Called on every get, once for each allocation under it, with no lock held. For
     * device memory it fills in allocation and returns 0; for host memory it returns -ENOENT. Any
     * other error fails the get. An adapter can do more: see pindown_adapter_add().
     */
    int (*identify)(void *ctx, const void *addr, struct pindown_allocation *allocation);
    void *ctx; /* for log and identify */
    uint32_t log_level, reserved;
    uint64_t shared; /* enum pindown_shared */
    /* Within max_bytes: the limit for the host's memory, and that for each device's. */
    size_t max_host_bytes, max_device_bytes;
};

/* Allocated and owned by the library. Later versions may add fields. */
struct pindown_ref {
    void *handle; /* what the backend's pin gave; with several domains, see pindown_ref_on() */
};

/* Why a request got an uncached registration, which pindown_put() unpins. */
enum pindown_uncached {
    PINDOWN_UNCACHED_DISABLED,     /* the monitor is "disabled", or has stopped working */
    PINDOWN_UNCACHED_EXACT,        /* PINDOWN_REQUEST_EXACT */
    PINDOWN_UNCACHED_SHARED,       /* shared or file memory that is neither checked nor trusted */
    PINDOWN_UNCACHED_UNWATCHABLE,  /* the kernel refused to monitor or describe the mapping */
    PINDOWN_UNCACHED_RACE,         /* a release, or another thread's pin, overtook this one */
    PINDOWN_UNCACHED_MAP_COUNT,    /* the process has too many mappings */
    PINDOWN_UNCACHED_LOCK_LIMIT,   /* no room in half of RLIMIT_MEMLOCK, or none is known */
    PINDOWN_UNCACHED_FORK,         /* PINDOWN_BACKEND_FORK_HOLES, and not pool memory */
    PINDOWN_UNCACHED_SINGLE_USE,   /* not used; its count stays 0 */
    PINDOWN_UNCACHED_INACCESSIBLE, /* PROT_NONE, so probably a GPU pointer with no adapter */
    PINDOWN_UNCACHED_UNPROVED,     /* device memory whose adapter cannot vouch for its ids */
    PINDOWN_UNCACHED_SLOTS = 16,   /* room in pindown_stats; not a reason */
};

/* Every successful get is one hit or one miss. */
struct pindown_stats {
    size_t size;
    uint64_t hits, misses;
    uint64_t evictions, invalidations, merges; /* entries that left the cache, by cause */
    uint64_t pins, unpins, failed_pins, failed_unpins;
    uint64_t bytes_registered;                 /* by all pins so far, in whole pages */
    uint64_t regions, bytes_pinned;            /* now, as the limits count them */
    uint64_t max_regions, max_bytes;           /* the limits in force, the lock limit's included */
    uint64_t uncached[PINDOWN_UNCACHED_SLOTS]; /* misses that were not cached, by reason */
    /* These add up to hits. A slow hit had to search, wait, unpin or make a system call. */
    uint64_t fast_hits, slow_hits;
    uint64_t device_bytes_pinned; /* the part of bytes_pinned that is not the host's */
};

/* Flags of a listed entry. */
enum {
    PINDOWN_ENTRY_CACHED = 1, /* a get can find it */
    PINDOWN_ENTRY_HELD = 2,   /* it has a reference */
    PINDOWN_ENTRY_STALE = 4,  /* its pages were, or may have been, released or invalidated */
    PINDOWN_ENTRY_ARENA = 8,  /* it is an arena, or a piece of one */
};

/* Filled in by the library. Later versions may add fields. */
struct pindown_entry {
    void *addr;
    size_t len;
    void *handle; /* NULL in a cache with several domains */
    uint32_t access, flags;
};

/* The mechanisms that a monitor uses. */
enum {
    PINDOWN_USES_HOOKS = 1,
    PINDOWN_USES_EVENTS = 2,
    PINDOWN_USES_PROBE = 4,
};

struct pindown_monitor_info {
    size_t size;
    uint32_t monitor; /* the one in force; AUTO means hooks and events together */
    uint32_t uses;    /* PINDOWN_USES_ bits */
    char why[512];    /* what was chosen, and why each better choice failed */
};

/* A part of a list's element, and a reference that covers it. */
struct pindown_piece {
    void *addr;
    size_t len;
    struct pindown_ref *ref;
};

/* The most that one cache can have. */
enum { PINDOWN_MAX_DOMAINS = 16, PINDOWN_MAX_ARENAS = 1024 };

struct pindown_arena;
struct pindown_cache;

/**
 * Open a cache for one device or protection domain.
 *
 * The backend and the options (or NULL) are copied; ctx is passed to the backend's functions. The
 * first open of a process starts the monitor and runs its self-test. A process can have 2,000
 * caches and watchers open. Caches that have no byte limit for the host's memory share one: their
 * cached registrations there together stay under half of RLIMIT_MEMLOCK, where that is enforced.
 * With PINDOWN_BACKEND_USER_LIMIT that holds for all of the user's processes together.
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
 * Open one cache for several devices or protection domains.
 *
 * Domain i has backends[i] and ctxs[i]. A buffer has one entry, and pindown_ref_on() gives its
 * handle on a domain. The cache has the smallest of the domains' limits, and the rights that any of
 * them implies. An entry counts once against max_bytes and max_regions, and once for each domain
 * against the half of RLIMIT_MEMLOCK. The counts of pins and unpins are those of all domains.
 * With a count of 1 this is pindown_open().
 *
 * Errors:
 *   -EINVAL  a count of 0 or above PINDOWN_MAX_DOMAINS, or several domains of which one has
 *            PINDOWN_BACKEND_USER_LIMIT
 *   other    as for pindown_open()
 */
PINDOWN_API int pindown_open_many(const struct pindown_backend *const *backends, void *const *ctxs,
                                  size_t count, const struct pindown_options *options,
                                  struct pindown_cache **cache);

/**
 * Get a reference to a registration that covers a range.
 *
 * The reference names the pages that the CPU sees at those addresses now. That holds after any
 * release that returned before this call. It also holds once the program has been handed the
 * addresses anew, as by malloc(), even if their release has not yet returned on another thread.
 * Memory for which that cannot be promised gets an uncached registration, which pindown_put()
 * unpins.
 *
 * If another thread is pinning the range for this cache, the get waits for that registration: at
 * most a second, and 4 ms more for each MiB. Then it pins for itself. Exact gets never wait.
 *
 * A cached remote key stays valid after pindown_put() and free(). Where a peer must lose access,
 * call pindown_get_ex() with PINDOWN_REQUEST_EXACT.
 *
 * Errors:
 *   -EINVAL    NULL, length 0, a range that wraps, unknown access bits, a range that is only partly
 *              in one device's memory, or a range that the backend's alignment would widen:
 *              by any amount if the request has remote rights, or if it has none, beyond the
 *              range's own pages of the host
 *   -EFAULT    part of the range is not mapped; if it was unmapped without libc, the cache may
 *              leave it to the backend's pin to detect that
 *   -EMSGSIZE  the range is larger than the device's largest region, or than a byte limit
 *   -ENOSPC    a limit is reached and nothing is left to evict
 *   -ECHILD    the cache came through fork(), and its backend is not fork-safe
 *   other      the error of the backend's pin
 */
PINDOWN_API int pindown_get(struct pindown_cache *cache, const void *addr, size_t len,
                            unsigned access, struct pindown_ref **ref);

/**
 * Get a reference, with request flags.
 *
 * Otherwise the same as pindown_get(), and it can return the same errors too.
 *
 * Errors:
 *   -ENOENT  PINDOWN_REQUEST_LOOKUP, and no entry covers the range
 *   -EINVAL  unknown flags, or PINDOWN_REQUEST_LOOKUP with PINDOWN_REQUEST_EXACT
 *   -E2BIG   a field that this version does not know
 */
PINDOWN_API int pindown_get_ex(struct pindown_cache *cache, const struct pindown_request *req,
                               struct pindown_ref **ref);

/**
 * Get a reference whose key may be given to a peer that is not to write to the rest of an arena.
 *
 * It is pindown_get(), except that no arena with a remote write or atomic right serves it. The
 * range then gets an entry of its own, which is cached as the arena's memory is.
 *
 * Errors:
 *   other  as for pindown_get()
 */
PINDOWN_API int pindown_get_for_peer(struct pindown_cache *cache, const void *addr, size_t len,
                                     unsigned access, struct pindown_ref **ref);

/**
 * Give a reference back.
 *
 * Call it once for each get, from any thread, even after the thread that made the get has exited.
 * NULL, and a reference inherited through fork(), are ignored. The call unpins, and so may block,
 * only if the registration was never cached or has left the cache.
 */
PINDOWN_API void pindown_put(struct pindown_ref *ref);

/**
 * Get references for a scatter-gather list: for all of it, or for none.
 *
 * Each element becomes one piece, in order, and one of length 0 becomes none. An element that is
 * larger than the device's largest region, or that spans pieces of an arena, becomes several.
 * *piece_count is the room in pieces, and is set to the number that are used. access and flags are
 * those of a request, and apply to all. After an error no reference is held, and pieces has no
 * meaning.
 *
 * Errors:
 *   -ENOBUFS  too little room; *piece_count is set to what is needed
 *   other     as for pindown_get_ex(); the message names the element
 */
PINDOWN_API int pindown_get_list(struct pindown_cache *cache, const struct iovec *list,
                                 size_t count, unsigned access, unsigned flags,
                                 struct pindown_piece *pieces, size_t *piece_count);

/**
 * Give back the references of some pieces.
 *
 * It is pindown_put() for each of them, which may be called instead.
 */
PINDOWN_API void pindown_put_list(const struct pindown_piece *pieces, size_t count);

/**
 * Give a reference's handle on one of its cache's domains.
 *
 * A get on a cache with several domains registers with none of them, unless the memory is an arena
 * or cannot be monitored. This call registers it with a domain that needs it for the first time.
 * (*view)->handle is that domain's handle, and *view may be passed to a backend's functions, such
 * as pindown_verbs_mr(), and to no others. It lasts until ref is put. In a cache with one domain,
 * the view on domain 0 is ref itself.
 *
 * Errors:
 *   -EINVAL  NULL, or the cache has no such domain
 *   -ESTALE  the registration would be new, and the reference has lost pages, as
 *            pindown_ref_stale() tells, even if not those of its get; put it, and get another
 *   other    the error of the domain's pin
 */
PINDOWN_API int pindown_ref_on(const struct pindown_ref *ref, unsigned domain,
                               const struct pindown_ref **view);

/**
 * Give the range that a reference's registration covers.
 *
 * It includes the range that was asked for, and may be larger. Either output may be NULL.
 */
PINDOWN_API void pindown_ref_range(const struct pindown_ref *ref, void **addr, size_t *len);

/**
 * Ask whether a held registration has lost pages.
 *
 * Returns 1 if any part of what is registered was, or may have been, released or invalidated since
 * it was pinned, and 0 if not.
 *
 * Errors:
 *   -ENODATA  this memory is not monitored, so the answer is not known
 */
PINDOWN_API int pindown_ref_stale(const struct pindown_ref *ref);

/**
 * Invalidate every entry that overlaps a range.
 *
 * Idle entries are unpinned before this returns, and held ones at their last pindown_put(). An
 * unpin that fails is retried later; use pindown_invalidate_notify() to learn when all have
 * succeeded.
 *
 * Errors:
 *   -EINVAL  length 0, or a range that wraps
 */
PINDOWN_API int pindown_invalidate(struct pindown_cache *cache, const void *addr, size_t len);

/**
 * Invalidate a range, and get a callback once it is unpinned.
 *
 * unpinned(ctx) is called once, when every registration that overlapped the range at the time of
 * this call has been unpinned. It runs inside the call that unpins the last of them: this one, a
 * later call on the cache (or on another, if the backend allows), or a pindown_put(), on any
 * thread. No lock is held then. The callback must not close the cache.
 *
 * Errors:
 *   -EINVAL  length 0, a range that wraps, or no callback
 *   -ENOMEM  no memory; the range is invalidated, and the callback is never called
 */
PINDOWN_API int pindown_invalidate_notify(struct pindown_cache *cache, const void *addr, size_t len,
                                          void (*unpinned)(void *ctx), void *ctx);

/**
 * Invalidate the one registration that a reference holds.
 *
 * No later get finds it, and its last pindown_put() unpins it, which ends its key. Other entries on
 * the same memory stay. NULL is ignored.
 */
PINDOWN_API void pindown_ref_invalidate(const struct pindown_ref *ref);

/**
 * Declare a range to be one pool, with these rights, and register it.
 *
 * The arena is never evicted, and serves each get inside it that asks for its rights or fewer. That
 * is the one case in which a key has more remote rights than its get asked for. Exact gets are
 * never served by it. An arena above the device's largest region is registered in pieces, and a
 * range that spans two of them needs a registration of its own, or pindown_get_list().
 *
 * Shared memory is checked at each hit, unless req->flags has PINDOWN_REQUEST_SHARED, which then
 * holds for every get in the arena. An arena is cached under PINDOWN_BACKEND_FORK_HOLES too, so a
 * child lacks its pages. It counts against max_bytes and max_regions, but is no part of the half of
 * RLIMIT_MEMLOCK that the cache takes. A child's copy of a cache has no arenas.
 *
 * After a release in the arena, the next get there registers that piece again, with a new key. So
 * it does if the kernel, short of memory, has unmapped pages that are checked. If
 * that fails, or if the memory cannot be cached at all, the cache warns, and gets are served as if
 * there were no arena. So remove an arena before its addresses are used for anything else.
 *
 * Threads are started for the time that it takes to fault a large arena in, and to register it with
 * several domains. After an error nothing stays registered.
 *
 * Errors:
 *   -EEXIST  the range overlaps an arena of this cache
 *   -ENOSPC  the cache has PINDOWN_MAX_ARENAS, or a limit is reached
 *   -EINVAL  a flag other than PINDOWN_REQUEST_SHARED
 *   other    as for pindown_get_ex()
 */
PINDOWN_API int pindown_arena_add(struct pindown_cache *cache, const struct pindown_request *req,
                                  struct pindown_arena **arena);

/**
 * Get a callback whenever an arena's key has changed.
 *
 * changed(ctx, ref) runs inside the get that has registered a piece of the arena again, with no
 * lock held. ref is that get's reference, and pindown_ref_range() gives the piece. Gets on other
 * threads may have the new key before the callback has returned. It must not put ref, remove the
 * arena or close the cache. A later call replaces the callback, and NULL removes it.
 *
 * Errors:
 *   -EINVAL  the arena is NULL
 */
PINDOWN_API int pindown_arena_notify(struct pindown_arena *arena,
                                     void (*changed)(void *ctx, const struct pindown_ref *ref),
                                     void *ctx);

/**
 * Remove an arena, and free it.
 *
 * Its registrations, and all others inside it, are unpinned before this returns, or at their last
 * pindown_put() if they are held. No callback runs once this has returned. NULL is ignored.
 *
 * Errors:
 *   other  the first error of the backend's unpin; the arena is gone, and that is retried later
 */
PINDOWN_API int pindown_arena_remove(struct pindown_arena *arena);

/**
 * Unpin every idle registration but those of arenas.
 *
 * It also stops monitoring the mappings that no longer contain an entry or a watch.
 *
 * Errors:
 *   other  the first error of the backend's unpin; that unpin is retried later
 */
PINDOWN_API int pindown_trim(struct pindown_cache *cache);

/**
 * Unpin everything and free the cache.
 *
 * It removes and frees the arenas too. After an error the cache is still usable, and so are they.
 * NULL is ignored.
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
 * visit is called for each registration in a snapshot, in order of address, with no lock held. If
 * it returns non-zero, the listing stops and returns that value.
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
 * Set info->size first. The answer changes if another library switches the hooks off. It includes
 * what each adapter says of its memory.
 *
 * Errors:
 *   -EINVAL  NULL, or the size is not set
 *   -ECHILD  the cache came through fork(), and its backend is not fork-safe
 */
PINDOWN_API int pindown_describe(struct pindown_cache *cache, struct pindown_monitor_info *info);

/**
 * Give the ctx that a cache was opened with.
 *
 * For backends, which pass their own pin function. The result is NULL if the cache has a different
 * pin function, and so belongs to another backend. With several domains it is the first one's.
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
 * For backends and other libraries on top of the cache. The text that a failing pin function sets
 * becomes part of the get's message. The arguments may include pindown_last_error(). Text past 511
 * bytes is cut, and control characters become '?'.
 */
PINDOWN_API int pindown_fail(int error, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/**
 * Copy a struct that starts with its own size, whichever version its caller was built with.
 *
 * For libraries on top of the cache. It copies `from` into `to`, and sets the fields that `from`
 * lacks to zero. `from` may be NULL. `what` is the struct's name, for the error message.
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
