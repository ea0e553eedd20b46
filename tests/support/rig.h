/* SPDX-License-Identifier: MIT */
/*
 * A cache on a device that really pins pages, keeps a ledger of its registrations, and lets a test
 * act inside pin and unpin. Every call here fails the test where it would return an error.
 */
#ifndef TESTS_RIG_H
#define TESTS_RIG_H

#include "host.h"
#include "pinned.h"
#include "ways/trial.h"

/* What ref->handle points to. */
struct registration {
    char *addr;
    size_t len;
    struct pindown_ref *pages;
    unsigned access;
    pid_t owner; /* 0 once unpinned */
};

struct rig {
    /* A test may set these before rig_open(). */
    struct pindown_backend backend;
    struct pindown_options options;
    bool on_paper; /* pins nothing: for memory and sandboxes that io_uring refuses */
    /* And these whenever no call is running. A non-zero result fails the pin or unpin. */
    int (*before_pin)(struct rig *rig, const struct pindown_request *req);
    int (*before_unpin)(struct rig *rig, const struct registration *registration);

    struct pindown_cache *cache;
    struct device *device;
    _Atomic size_t live, live_bytes, pins, pinned_bytes;
};

/* Whether this process ought to be able to use them, found out without the library. */
bool hooks_should_work(void);
bool events_should_work(void);

int rig_try_open(struct rig *rig, int monitor);
/* Skips if the monitor is refused, or "auto" cannot cache, where that is to be expected. */
void rig_open(struct rig *rig, int monitor);
void rig_close(struct rig *rig); /* no registration may be left */

struct pindown_ref *rig_get(struct rig *rig, void *addr, size_t len, unsigned access);
bool rig_last_get_hit(void); /* this thread's, by the ledger */
void rig_check(struct rig *rig, const struct pindown_ref *ref, void *addr, size_t len);
/* Get, check that the device sees new bytes, put. Returns whether it was a hit. */
bool rig_use(struct rig *rig, void *addr, size_t len);
/* New pages at the same address; the "manual" monitor is told. */
void rig_replace(struct rig *rig, void *addr, size_t len);
/* A miss, a hit unless the monitor is "disabled", and a miss once the pages are replaced. */
void rig_prove(struct rig *rig);

/* The cache is on, this monitor is in force with no probe added, and hits there are fast. */
void rig_expect_fast(struct rig *rig, enum pindown_monitor monitor, void *addr, size_t len);

struct pindown_stats rig_stats(struct rig *rig);
struct pindown_monitor_info rig_info(struct rig *rig);

/* New pages at the same address, by a system call that no hook sees. */
void raw_replace(void *addr, size_t len);

/* A step for a crew, whose ctx is a rig: map, use twice, unmap. */
void step_use_new_buffer(void *ctx, uint64_t *random);

#endif
