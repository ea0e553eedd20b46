/* SPDX-License-Identifier: MIT */
/*
 * A cache on a device that really pins pages, keeps a ledger of its registrations, and lets a test
 * act inside pin and unpin. Every call here fails the test where it would return an error.
 */
#ifndef TESTS_FIXTURE_H
#define TESTS_FIXTURE_H

#include "host.h"
#include "pinned.h"
#include "scenarios/memory_calls.h"

/* What ref->handle points to. */
struct registration {
    char *addr;
    size_t len;
    struct pindown_ref *pages;
    unsigned access;
    pid_t owner; /* 0 once unpinned */
};

struct fixture {
    /* A test may set these before fixture_open(). */
    struct pindown_backend backend;
    struct pindown_options options;
    bool on_paper; /* pins nothing: for memory and sandboxes that io_uring refuses */
    /* And these whenever no call is running. A non-zero result fails the pin or unpin. */
    int (*before_pin)(struct fixture *fixture, const struct pindown_request *req);
    int (*before_unpin)(struct fixture *fixture, const struct registration *registration);

    struct pindown_cache *cache;
    struct device *device;
    _Atomic size_t live, live_bytes, pins, pinned_bytes;
};

/* Whether this process ought to be able to use them, found out without the library. */
bool hooks_should_work(void);
bool events_should_work(void);

int fixture_try_open(struct fixture *fixture, int monitor);
/* Skips if the monitor is refused, or "auto" cannot cache, where that is to be expected. */
void fixture_open(struct fixture *fixture, int monitor);
void fixture_close(struct fixture *fixture); /* no registration may be left */

struct pindown_ref *fixture_get(struct fixture *fixture, void *addr, size_t len, unsigned access);
bool fixture_last_get_hit(void); /* this thread's, by the ledger */
void fixture_check(struct fixture *fixture, const struct pindown_ref *ref, void *addr, size_t len);
/* Get, check that the device sees new bytes, put. Returns whether it was a hit. */
bool fixture_use(struct fixture *fixture, void *addr, size_t len);
/* New pages at the same address; the "manual" monitor is told. */
void fixture_replace(struct fixture *fixture, void *addr, size_t len);
/* A miss, a hit unless the monitor is "disabled", and a miss once the pages are replaced. */
void fixture_prove(struct fixture *fixture);

/* The cache is on, this monitor is in force with no probe added, and hits there are fast. */
void fixture_expect_fast(struct fixture *fixture, enum pindown_monitor monitor, void *addr,
                         size_t len);

struct pindown_stats fixture_stats(struct fixture *fixture);
struct pindown_monitor_info fixture_info(struct fixture *fixture);

/* New pages at the same address, by a system call that no hook sees. */
void raw_replace(void *addr, size_t len);

/* A step for a crew, whose ctx is a fixture: map, use twice, unmap. */
void step_use_new_buffer(void *ctx, uint64_t *random);

#endif
