/* SPDX-License-Identifier: MIT */
#include <pindown/uring.h>

#include "register.h"

#include <errno.h>
#include <inttypes.h>
#include <liburing.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

enum { MAX_BUFFER = 1 << 30 };

/* Before Linux 6.4 an emptied slot's pages count against the lock limit for another second. */
enum { LATE_RELEASE_MS = 1500, LATE_RELEASE_STEP_MS = 10 };

struct table {
    struct io_uring *ring;
    pid_t opener;
    bool registered; /* by the cache, which therefore removes it */
    bool releases_late;
    /*
     * The free slots are a stack with no lock, since a fork handler may unpin. A link is a slot
     * plus one. The top also has a count of changes, above the link, that rules out ABA.
     */
    _Atomic uint64_t top;
    _Atomic uint16_t below[];
};

/*
 * When the kernel will have released the pages of every emptied slot. It is one time for all rings,
 * since they share the lock limit.
 */
static _Atomic int64_t released_by_ms;

static int64_t now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static bool kernel_releases_late(void)
{
    struct utsname system;
    if (uname(&system) != 0)
        return false;
    char *rest;
    const unsigned long major = strtoul(system.release, &rest, 10);
    return major < 6 || (major == 6 && *rest == '.' && strtoul(rest + 1, NULL, 10) < 4);
}

static int set_slot(const struct table *table, uint32_t slot, void *addr, size_t len)
{
    const int result = update_slot(table->ring, slot, &(struct iovec){addr, len});
    return result < 0 ? result : 0;
}

static int fill_slot(const struct table *table, uint32_t slot, const struct pindown_request *req)
{
    const int64_t deadline = atomic_load_explicit(&released_by_ms, memory_order_relaxed);
    int error;
    while ((error = set_slot(table, slot, req->addr, req->len)) == -ENOMEM && now_ms() < deadline)
        usleep(LATE_RELEASE_STEP_MS * 1000);
    return error;
}

static int explain(int error, const char *action)
{
    const char *cause = strerror(-error);
    if (error == -EEXIST)
        cause = "only the submitting thread of a single-issuer ring may change its buffers";
    else if (error == -EFAULT)
        cause = "the memory is read-only, a file's, or (on older kernels) a SysV segment";
    else if (error == -ENOMEM)
        cause = "no memory, or this user's processes are at the lock limit (ulimit -l)";
    return pindown_fail(error, "io_uring cannot %s: %s", action, cause);
}

static uint64_t changed_to(uint64_t top, uint16_t link)
{
    return ((top | UINT16_MAX) + 1) | link;
}

static int take_slot(struct table *table)
{
    for (uint64_t top = atomic_load(&table->top); (uint16_t)top;) {
        const int slot = (uint16_t)top - 1;
        if (atomic_compare_exchange_weak(&table->top, &top,
                                         changed_to(top, atomic_load(&table->below[slot]))))
            return slot;
    }
    return -1;
}

static void return_slot(struct table *table, uint32_t slot)
{
    uint64_t top = atomic_load(&table->top);
    do
        atomic_store_explicit(&table->below[slot], (uint16_t)top, memory_order_relaxed);
    while (!atomic_compare_exchange_weak(&table->top, &top, changed_to(top, (uint16_t)(slot + 1))));
}

static int pin(void *ctx, const struct pindown_request *req, void **handle)
{
    struct table *const table = ctx;
    const int slot = take_slot(table);
    if (slot < 0)
        return pindown_fail(-ENOSPC, "every slot of the io_uring buffer table is in use");
    const int error = fill_slot(table, (uint32_t)slot, req);
    if (error) {
        return_slot(table, (uint32_t)slot);
        /* Older kernels give a file on disk an error of its own. */
        return explain(error == -EOPNOTSUPP ? -EFAULT : error, "pin a buffer");
    }
    *handle = (void *)(uintptr_t)slot;
    return 0;
}

static int unpin(void *ctx, void *handle)
{
    struct table *const table = ctx;
    const uint32_t slot = (uint32_t)(uintptr_t)handle;
    const int error = set_slot(table, slot, NULL, 0);
    if (error)
        return explain(error, "unpin a buffer");
    if (table->releases_late)
        atomic_store_explicit(&released_by_ms, now_ms() + LATE_RELEASE_MS, memory_order_relaxed);
    return_slot(table, slot);
    return 0;
}

static void release(void *ctx)
{
    struct table *const table = ctx;
    /* A forked child shares the ring with its parent. */
    if (table->registered && table->opener == getpid())
        io_uring_unregister_buffers(table->ring);
    free(table);
}

static int register_table(struct table *table, uint32_t end)
{
    const int error = register_empty_table(table->ring, end);
    if (error == -EBUSY)
        return pindown_fail(error, "the ring has a buffer table already; lend the cache some of "
                                   "its slots with PINDOWN_URING_EXISTING_TABLE");
    if (error == -EINVAL)
        return pindown_fail(-EOPNOTSUPP, "an empty io_uring buffer table needs Linux 5.19");
    if (error)
        return explain(error, "register a buffer table");
    table->registered = true;
    return 0;
}

/* Emptying the last slot shows that the table reaches it. */
static int borrow_table(const struct table *table, uint32_t end)
{
    const int error = set_slot(table, end - 1, NULL, 0);
    if (error == -ENXIO)
        return pindown_fail(error,
                            "PINDOWN_URING_EXISTING_TABLE, but the ring has no buffer table");
    if (error == -EINVAL)
        return pindown_fail(error, "the ring's buffer table has no slot %" PRIu32, end - 1);
    return error ? explain(error, "use the buffer table") : 0;
}

static int read_part(const struct pindown_uring_options *given, struct pindown_uring_options *part)
{
    const int error = pindown_read_struct("pindown_uring_options", given, sizeof *part, part);
    if (error)
        return error;
    if (part->flags & ~(uint64_t)PINDOWN_URING_EXISTING_TABLE)
        return pindown_fail(-E2BIG, "unknown pindown_uring_options flags %#" PRIx64, part->flags);
    if (part->first_slot >= PINDOWN_URING_MAX_SLOTS ||
        part->slots > PINDOWN_URING_MAX_SLOTS - part->first_slot)
        return pindown_fail(-EINVAL, "an io_uring buffer table has at most %d slots",
                            PINDOWN_URING_MAX_SLOTS);
    if (part->slots == 0)
        part->slots = PINDOWN_URING_MAX_SLOTS - part->first_slot;
    return 0;
}

static struct table *new_table(struct io_uring *ring, const struct pindown_uring_options *part)
{
    const uint32_t end = part->first_slot + part->slots;
    struct table *const table = calloc(1, sizeof *table + end * sizeof *table->below);
    if (!table)
        return NULL;
    table->ring = ring;
    table->opener = getpid();
    table->releases_late = kernel_releases_late();
    for (uint32_t slot = end; slot > part->first_slot; slot--)
        return_slot(table, slot - 1);
    return table;
}

int pindown_uring_open(struct io_uring *ring, const struct pindown_uring_options *table,
                       const struct pindown_options *options, struct pindown_cache **cache)
{
    if (!ring || !cache)
        return pindown_fail(-EINVAL, "pindown_uring_open: %s is NULL", ring ? "cache" : "ring");
    struct pindown_uring_options part;
    int error = read_part(table, &part);
    if (error)
        return error;
    struct table *const ctx = new_table(ring, &part);
    if (!ctx)
        return pindown_fail(-ENOMEM, "no memory for the list of free io_uring slots");

    const bool one_thread = (ring->flags & IORING_SETUP_SINGLE_ISSUER) || ring->ring_fd < 0;
    const struct pindown_backend backend = {
        .size = sizeof backend,
        .pin = pin,
        .unpin = unpin,
        .max_len = MAX_BUFFER,
        .max_regions = part.slots,
        .flags = PINDOWN_BACKEND_USER_LIMIT | PINDOWN_BACKEND_PLAIN_ERRORS |
                 (one_thread ? PINDOWN_BACKEND_PINNING_THREAD
                             : PINDOWN_BACKEND_ANY_THREAD | PINDOWN_BACKEND_FORK_UNPINS),
        .release = release,
        .implied_always = PINDOWN_LOCAL_WRITE,
    };
    const uint32_t end = part.first_slot + part.slots;
    error = part.flags & PINDOWN_URING_EXISTING_TABLE ? borrow_table(ctx, end)
                                                      : register_table(ctx, end);
    if (!error)
        error = pindown_open(&backend, ctx, options, cache);
    if (error)
        release(ctx);
    return error;
}

int pindown_uring_buf_index(const struct pindown_ref *ref)
{
    return (int)(uintptr_t)ref->handle;
}
