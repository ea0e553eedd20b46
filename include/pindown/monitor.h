/* SPDX-License-Identifier: MIT */
/*
 * The memory monitor on its own, for programs that already have a cache: watch a range, and be told
 * when its pages are released. Part of libpindown, with the conventions of pindown.h.
 *
 * Add the watch first and register the memory afterwards, so that no release can fall in between.
 * Before each reuse of the registration, either call pindown_watch_stale(), or call
 * pindown_watcher_sync() and check what your callback has recorded.
 */
#ifndef PINDOWN_MONITOR_H
#define PINDOWN_MONITOR_H

#include <pindown/pindown.h>

#ifdef __cplusplus
extern "C" {
#endif

enum pindown_cause {
    PINDOWN_CAUSE_UNKNOWN, /* lost events, overwritten hooks, or a release in the file behind it */
    PINDOWN_CAUSE_MUNMAP,  /* munmap(); from the userfaultfd, any call that unmaps */
    PINDOWN_CAUSE_MMAP,    /* the range was mapped over, or a new mapping got its addresses */
    PINDOWN_CAUSE_MREMAP,
    PINDOWN_CAUSE_MADVISE,
    PINDOWN_CAUSE_BRK,
    PINDOWN_CAUSE_SHMAT,
    PINDOWN_CAUSE_SHMDT,
};

/*
 * Flags of a release. A hook reports a call twice, before and after the system call. The
 * userfaultfd may report the same call again.
 */
enum {
    PINDOWN_RELEASE_HOOK = 1,    /* reported on the releasing thread; else on the event thread */
    PINDOWN_RELEASE_BEFORE = 2,  /* the system call has not been made yet */
    PINDOWN_RELEASE_CERTAIN = 4, /* exactly these addresses lost their pages; else they may have */
};

/*
 * Filled in by the library. Later versions may add fields. The range is in whole pages, and may
 * extend beyond the watch.
 */
struct pindown_release {
    void *addr;
    size_t len;
    uint32_t cause, flags;
    int32_t advice; /* for PINDOWN_CAUSE_MADVISE from a hook; else -1 */
    uint32_t reserved;
};

struct pindown_watcher_options {
    size_t size;
    uint32_t monitor, flags; /* enum pindown_monitor; no flags yet */
    /*
     * Optional. Called for every release that overlaps a watch, until that watch is removed; tag
     * is the one given to pindown_watch_add(). Once a watch is stale, which even a failed munmap()
     * can cause, further releases made without libc may not be reported. The callback can run
     * inside malloc, the dynamic loader or a signal handler, and on several threads at once. It
     * must not allocate, unmap, take a lock, use stdio or call pindown.
     */
    void (*released)(void *ctx, void *tag, const struct pindown_release *release);
    void *ctx;
};

/* Flags of a watch. */
enum {
    PINDOWN_WATCH_SHARED = 1,      /* shared and file memory too; nobody may truncate it */
    PINDOWN_WATCH_BEST_EFFORT = 2, /* any memory, though releases may be missed */
};

struct pindown_watcher;
struct pindown_watch;

/**
 * Start the monitor, for a program's own use.
 *
 * options may be NULL. PINDOWN_MONITOR applies as it does to a cache. In a forked child an
 * inherited watcher starts empty: the parent's watches all count as stale, and new ones can be
 * added.
 *
 * Errors:
 *   -EINVAL  a bad argument or variable
 *   -E2BIG   a field or flag that this version does not know
 *   -ENOSYS  the monitor does not work here, or is "manual" or "disabled"
 *   -EMFILE  too many caches and watchers
 *   -ENOMEM  no memory or address space
 */
PINDOWN_API int pindown_watcher_open(const struct pindown_watcher_options *options,
                                     struct pindown_watcher **watcher);

/**
 * Remove a watcher's watches and free it.
 *
 * No callback runs once this has returned. NULL is ignored.
 */
PINDOWN_API void pindown_watcher_close(struct pindown_watcher *watcher);

/**
 * Wait until every release that has already returned has been reported to the callback.
 *
 * It costs a few loads, and one system call under the monitors that probe.
 */
PINDOWN_API void pindown_watcher_sync(struct pindown_watcher *watcher);

/**
 * Tell which monitor a watcher uses, and why.
 *
 * Set info->size first.
 *
 * Errors:
 *   -EINVAL  NULL, or the size is not set
 */
PINDOWN_API int pindown_watcher_describe(struct pindown_watcher *watcher,
                                         struct pindown_monitor_info *info);

/**
 * Watch a range.
 *
 * Watches may overlap. A release that ended before a watch was added is never reported to it. The
 * callback can run for the new watch before this call returns, even if the call then fails.
 *
 * Errors:
 *   -EINVAL      NULL, length 0, a range that wraps, or unknown flags
 *   -EFAULT      part of the range is not mapped
 *   -EOPNOTSUPP  a release of this memory could go unseen: do not cache it. Files on a disk and
 *                SysV segments may need a watcher that has no callback
 *   -EAGAIN      another thread is releasing part of the range, or has only just done so
 *   -ENOMEM      no memory
 */
PINDOWN_API int pindown_watch_add(struct pindown_watcher *watcher, const void *addr, size_t len,
                                  unsigned flags, void *tag, struct pindown_watch **watch);

/**
 * Ask whether a watched range has lost pages.
 *
 * Returns 1 if any of them were, or may have been, released since the watch was added, and 0 if
 * not. It includes pindown_watcher_sync().
 */
PINDOWN_API int pindown_watch_stale(const struct pindown_watch *watch);

/**
 * Remove a watch.
 *
 * It waits for callbacks with this watch's tag to return. NULL is ignored.
 */
PINDOWN_API void pindown_watch_remove(struct pindown_watch *watch);

#ifdef __cplusplus
}
#endif

#endif
