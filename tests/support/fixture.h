/* SPDX-License-Identifier: MIT */
/*
 * A cache whose backend really pins pages, tracks its registrations, and lets a test run code
 * inside pin and unpin. Except for fixture_try_open(), these calls fail the test instead of
 * returning an error.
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
    bool pins_nothing; /* pins nothing: for memory and sandboxes that io_uring refuses */
    /* It may set these while no call is running. A non-zero result fails the pin or unpin. */
    int (*before_pin)(struct fixture *fixture, const struct pindown_request *req);
    int (*before_unpin)(struct fixture *fixture, const struct registration *registration);

    struct pindown_cache *cache;
    struct device *device;
    _Atomic size_t live, live_bytes, pins, pinned_bytes;
};

/* These find out, without the library, whether this process can use hooks and a userfaultfd. */
bool hooks_should_work(void);
bool events_should_work(void);

int fixture_try_open(struct fixture *fixture, int monitor);
/* Skips the test if this machine lacks what the monitor needs, and fails it on any other error. */
void fixture_open(struct fixture *fixture, int monitor);
void fixture_close(struct fixture *fixture); /* no registration may be left */

struct pindown_ref *fixture_get(struct fixture *fixture, void *addr, size_t len, unsigned access);
bool fixture_last_get_hit(void); /* whether this thread's last get needed no pin */
void fixture_check(struct fixture *fixture, const struct pindown_ref *ref, void *addr, size_t len);
/* Gets the range, checks that the device sees new bytes, and puts. Returns whether it was a hit. */
bool fixture_use(struct fixture *fixture, void *addr, size_t len);
/* Maps new pages at the same address, and invalidates them if the monitor is "manual". */
void fixture_replace(struct fixture *fixture, void *addr, size_t len);
/*
 * Checks that a new buffer misses, then hits unless the monitor is "disabled", and misses again
 * once its pages are replaced.
 */
void fixture_expect_working(struct fixture *fixture);

/*
 * Checks that the cache uses this monitor, without the probe, and that hits on the range are fast.
 */
void fixture_expect_fast(struct fixture *fixture, enum pindown_monitor monitor, void *addr,
                         size_t len);

struct pindown_stats fixture_stats(struct fixture *fixture);
struct pindown_monitor_info fixture_info(struct fixture *fixture);

/* Maps new pages at the same address, by a system call that no hook sees. */
void raw_replace(void *addr, size_t len);

/*
 * A step for workers_add(), whose ctx is a fixture. It maps a buffer, uses it twice and unmaps it.
 */
void step_use_new_buffer(void *ctx, uint64_t *random);

#endif
