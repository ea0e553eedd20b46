/* SPDX-License-Identifier: MIT */
/* Uses a cache, a pool and a watcher, and checks the result of each call and the invariants. */
#include "workload.h"

#include "cache/invariants.h"
#include "pool/check.h"
#include "scenarios/memory_calls.h"
#include "support/harness.h"
#include "support/pinned.h"

#include <pindown/monitor.h>
#include <pindown/pool.h>

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { PAGES = 8, MAX_REGIONS = 4, MANY_REFERENCES = 40 };

static struct device *device;
static char *pages;
static size_t page;
static const struct failed_call *failed; /* NULL when every call must succeed */
static int notifications_due;

/* Each call starts with a known message, so that an error without one of its own shows. */
#define TRY(call) (pindown_fail(0, "no message"), succeeded(#call, (call)))

static void expect_invariants(const char *after, const char *broken)
{
    if (broken)
        FAIL("%s: an invariant does not hold: %s", after, broken);
}

static bool succeeded(const char *call, int error)
{
    if (device)
        expect_invariants(call, pd_check_invariants());
    if (error > 0 || (error && !(failed && failed->happened)))
        FAIL("%s: %d with no fault: %s", call, error, pindown_last_error());
    if (error && strstr(pindown_last_error(), "no message"))
        FAIL("%s: %d with no message", call, error);
    return error == 0;
}

static char *at(size_t index)
{
    return pages + index * page;
}

static struct pindown_ref *try_get(void *addr, size_t len, unsigned flags)
{
    const struct pindown_request request = {sizeof request, addr, len, device->access, flags};
    struct pindown_ref *ref = NULL;
    if (TRY(pindown_get_ex(device->cache, &request, &ref)))
        CHECK(pinned_fresh(device, ref, addr, len));
    else
        CHECK(ref == NULL);
    return ref;
}

static void use(void *addr, size_t len)
{
    pindown_put(try_get(addr, len, 0));
}

static void merge_and_evict(void)
{
    use(at(0), 2 * page);
    use(at(1), 2 * page);
    for (size_t i = 3; i < PAGES; i++)
        use(at(i), page);
    pindown_put(try_get(at(0), page, PINDOWN_REQUEST_EXACT));
}

static bool sees_raw_calls(void)
{
    struct pindown_monitor_info info = {.size = sizeof info};
    CHECK_OK(pindown_describe(device->cache, &info));
    return info.uses & PINDOWN_USES_EVENTS;
}

static void release_pages(void)
{
    use(at(0), page);
    CHECK_EQ(madvise(at(0), page, MADV_DONTNEED), 0);
    use(at(0), page);
    CHECK(mmap(at(0), page, READ_WRITE, ANONYMOUS | MAP_FIXED, -1, 0) == at(0));
    use(at(0), page);
    if (sees_raw_calls())
        CHECK_EQ(raw_syscall(SYS_madvise, (long)at(0), (long)page, MADV_DONTNEED, 0, 0, 0), 0);
    use(at(0), page);
    for (int i = 0; i < 2; i++) {
        char *const mapped = mmap(NULL, page, READ_WRITE, ANONYMOUS, -1, 0);
        use(mapped, page);
        CHECK_EQ(munmap(mapped, page), 0);
    }
}

/* To learn what shmdt releases, its hook has to ask the kernel. */
static void detach_segments(void)
{
    for (int i = 0; i < 2; i++) {
        const int id = shmget(IPC_PRIVATE, 2 * page, 0600);
        if (id < 0)
            return;
        char *const attached = shmat(id, NULL, 0);
        CHECK_EQ(shmctl(id, IPC_RMID, NULL), 0);
        use(attached + page, page);
        CHECK_EQ(shmdt(attached), 0);
    }
}

/* The truncation is made without libc, so that only a witness sees it, as with another process. */
static void use_shared_memory(void)
{
    const int file = memfd_create("pool", 0);
    CHECK_EQ(ftruncate(file, 2 * (off_t)page), 0);
    char *const pool = mmap(NULL, 2 * page, READ_WRITE, MAP_SHARED, file, 0);
    const struct pindown_request whole = {sizeof whole, pool, 2 * page, device->access, 0};
    struct pindown_arena *arena = NULL;
    for (int round = 0; round < 2; round++) {
        use(pool, page);
        use(pool, page);
        CHECK_EQ(raw_syscall(SYS_ftruncate, file, 0, 0, 0, 0, 0), 0);
        CHECK_EQ(ftruncate(file, 2 * (off_t)page), 0);
        use(pool, page);
        if (!arena)
            TRY(pindown_arena_add(device->cache, &whole, &arena));
    }
    TRY(pindown_arena_remove(arena));
    CHECK(munmap(pool, 2 * page) == 0 && close(file) == 0);
}

static void count_notification(void *ctx)
{
    (void)ctx;
    notifications_due--;
}

static int visit(void *ctx, const struct pindown_entry *entry)
{
    (void)ctx;
    CHECK(entry->len > 0);
    return 0;
}

static void hold_many(void)
{
    struct pindown_ref *refs[MANY_REFERENCES] = {try_get(at(1), page, 0)};
    for (size_t i = 1; i < MANY_REFERENCES; i++) {
        const struct pindown_request hit = {sizeof hit, at(1), page, 0, PINDOWN_REQUEST_LOOKUP};
        pindown_get_ex(device->cache, &hit, &refs[i]);
        CHECK(refs[i] || failed);
    }
    TRY(pindown_list(device->cache, visit, NULL));
    const int will_notify =
        TRY(pindown_invalidate_notify(device->cache, at(1), page, count_notification, NULL));
    notifications_due += will_notify;
    TRY(pindown_trim(device->cache));
    for (size_t i = 0; i < MANY_REFERENCES; i++) {
        CHECK(!refs[i] || pinned_fresh(device, refs[i], at(1), page));
        pindown_put(refs[i]);
    }
}

static void *get_on_a_new_thread(void *unused)
{
    (void)unused;
    return try_get(at(2), page, 0);
}

static void outlive_a_thread(void)
{
    pthread_t thread;
    void *ref;
    CHECK_EQ(pthread_create(&thread, NULL, get_on_a_new_thread, NULL), 0);
    CHECK_EQ(pthread_join(thread, &ref), 0);
    TRY(pindown_invalidate(device->cache, at(2), page));
    pindown_put(ref);
}

static void use_a_pool(void)
{
    struct pindown_pool *pool;
    void *buffer;
    if (!TRY(pindown_pool_open(NULL, &pool)))
        return;
    if (TRY(pindown_pool_alloc(pool, 64, &buffer))) {
        use(buffer, 64);
        CHECK_OK(pindown_pool_free(pool, buffer));
    }
    expect_invariants("a pool's use", pd_pool_check(pool));
    pindown_pool_close(pool);
}

static void use_a_watcher(enum pindown_monitor monitor)
{
    const struct pindown_watcher_options options = {.size = sizeof options, .monitor = monitor};
    struct pindown_watcher *watcher;
    struct pindown_watch *watch;
    if (!TRY(pindown_watcher_open(&options, &watcher)))
        return;
    if (TRY(pindown_watch_add(watcher, at(3), page, 0, NULL, &watch))) {
        CHECK_EQ(madvise(at(3), page, MADV_DONTNEED), 0);
        CHECK_EQ(pindown_watch_stale(watch), 1);
        pindown_watch_remove(watch);
    }
    pindown_watcher_close(watcher);
}

/* The monitor may have stopped for good, but then the cache must say so. */
static void check_recovery(void)
{
    failed = NULL;
    release_pages();
    const uint64_t hits = pinned_stats(device).hits;
    use(at(0), page);
    struct pindown_monitor_info info = {.size = sizeof info};
    CHECK_OK(pindown_describe(device->cache, &info));
    if (pinned_stats(device).hits == hits && info.monitor != PINDOWN_MONITOR_DISABLED)
        FAIL("no hit after the fault: %s", info.why);
    CHECK_OK(pindown_trim(device->cache));
    const struct pindown_stats stats = pinned_stats(device);
    CHECK_EQ(stats.regions + stats.bytes_pinned, 0);
    CHECK_EQ(stats.pins, stats.unpins);
    CHECK_EQ(notifications_due, 0);
    /* Older kernels unpin a second late. */
    for (int i = 0; i < 300 && process_status("VmPin:"); i++)
        usleep(10000);
    CHECK_EQ(process_status("VmPin:"), 0);
}

long process_status(const char *name)
{
    FILE *const file = fopen("/proc/self/status", "r");
    if (!file)
        test_skip("needs /proc, to look for leaks");
    char line[256];
    long value = -1;
    while (fgets(line, sizeof line, file))
        if (strncmp(line, name, strlen(name)) == 0)
            value = strtol(line + strlen(name), NULL, 10);
    fclose(file);
    CHECK(value >= 0);
    return value;
}

unsigned workload(enum pindown_monitor monitor, struct fault fault)
{
    const struct pindown_options options = {sizeof options, .max_regions = MAX_REGIONS,
                                            .monitor = monitor};
    page = (size_t)getpagesize();
    pages = mmap(NULL, PAGES * page, READ_WRITE, ANONYMOUS, -1, 0);
    CHECK(pages != MAP_FAILED);
    failed = fault.failed;
    inject_start(fault);
    for (int cycle = 0; cycle < 2; cycle++) {
        device = NULL;
        if (!TRY(device_open_uring(NULL, &options, &device)))
            continue;
        merge_and_evict();
        if (cycle == 1) {
            release_pages();
            detach_segments();
            use_shared_memory();
            hold_many();
            outlive_a_thread();
            use_a_pool();
            use_a_watcher(monitor);
        } else if (!TRY(device->close(device))) {
            break;
        }
    }
    const unsigned calls = inject_stop();
    if (device) {
        check_recovery();
        pinned_close(device);
    }
    CHECK_EQ(munmap(pages, PAGES * page), 0);
    return calls;
}
