/* SPDX-License-Identifier: MIT */
/* The fixture that fixture.h declares. */
#include "fixture.h"

#include <errno.h>
#include <linux/membarrier.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

static _Thread_local bool pinned_in_get;

static int pin(void *ctx, const struct pindown_request *req, void **handle)
{
    struct fixture *const fixture = ctx;
    int error = fixture->before_pin ? fixture->before_pin(fixture, req) : 0;
    if (error)
        return error;
    struct pindown_ref *real = NULL;
    if (fixture->device &&
        (error = pindown_get(fixture->device->cache, req->addr, req->len, 0, &real)))
        return error;
    struct registration *const registration = malloc(sizeof *registration);
    CHECK(registration);
    *registration = (struct registration){req->addr, req->len, real, req->access, getpid()};
    fixture->live++;
    fixture->pins++;
    fixture->live_bytes += req->len;
    fixture->pinned_bytes += req->len;
    pinned_in_get = true;
    *handle = registration;
    return 0;
}

static int unpin(void *ctx, void *handle)
{
    struct fixture *const fixture = ctx;
    struct registration *const registration = handle;
    if (registration->owner != getpid())
        FAIL("a registration was unpinned twice, or by a child");
    const int error = fixture->before_unpin ? fixture->before_unpin(fixture, registration) : 0;
    if (error)
        return error;
    pindown_put(registration->pages);
    fixture->live--;
    fixture->live_bytes -= registration->len;
    *(volatile pid_t *)&registration->owner = 0;
    free(registration);
    return 0;
}

bool hooks_should_work(void)
{
#if defined(__GLIBC__) && (defined(__x86_64__) || defined(__aarch64__))
    extern const char _DYNAMIC[] __attribute__((weak));
    char *const page = map(pages(1));
    const bool may_write_code = mprotect(page, pages(1), PROT_READ | PROT_WRITE | PROT_EXEC) == 0;
    unmap(page, pages(1));
    const long barriers = syscall(SYS_membarrier, MEMBARRIER_CMD_QUERY, 0, 0);
    return _DYNAMIC && may_write_code && barriers > 0 &&
           (barriers & MEMBARRIER_CMD_PRIVATE_EXPEDITED_SYNC_CORE);
#else
    return false;
#endif
}

bool events_should_work(void)
{
    struct utsname system;
    CHECK_EQ(uname(&system), 0);
    const int fd = strverscmp(system.release, "5.15") >= 0 ? open_userfaultfd() : -1;
    return fd >= 0 && close(fd) == 0;
}

static bool should_work(int monitor)
{
    switch (monitor) {
    case PINDOWN_MONITOR_AUTO:
        return hooks_should_work() || events_should_work();
    case PINDOWN_MONITOR_STRICT:
        return hooks_should_work() && events_should_work();
    case PINDOWN_MONITOR_USERFAULTFD:
        return events_should_work();
    case PINDOWN_MONITOR_MEMHOOKS:
        return hooks_should_work();
    default:
        return true;
    }
}

int fixture_try_open(struct fixture *fixture, int monitor)
{
    /* The pages are pinned through a second cache, one that keeps nothing. */
    if (!fixture->pins_nothing && !fixture->device)
        fixture->device = pinned_open(PINDOWN_MONITOR_DISABLED);
    fixture->backend.size = sizeof fixture->backend;
    fixture->backend.pin = pin;
    fixture->backend.unpin = unpin;
    fixture->options.size = sizeof fixture->options;
    fixture->options.monitor = (uint32_t)monitor;
    return pindown_open(&fixture->backend, fixture, &fixture->options, &fixture->cache);
}

void fixture_open(struct fixture *fixture, int monitor)
{
    const int error = fixture_try_open(fixture, monitor);
    if (error == -ENOSYS && !should_work(monitor))
        test_skip("%s", pindown_last_error());
    CHECK_OK(error);
    const struct pindown_monitor_info info = fixture_info(fixture);
    if (monitor == PINDOWN_MONITOR_AUTO && info.monitor == PINDOWN_MONITOR_DISABLED) {
        if (should_work(monitor))
            FAIL("%s", info.why);
        test_skip("%s", info.why);
    }
}

void fixture_close(struct fixture *fixture)
{
    CHECK_OK(pindown_close(fixture->cache));
    CHECK_EQ(fixture->live, 0);
    if (fixture->device)
        pinned_close(fixture->device);
    fixture->device = NULL;
}

struct pindown_ref *fixture_get(struct fixture *fixture, void *addr, size_t len, unsigned access)
{
    struct pindown_ref *ref;
    pinned_in_get = false;
    CHECK_OK(pindown_get(fixture->cache, addr, len, access, &ref));
    const struct registration *const registration = ref->handle;
    CHECK(registration->owner);
    CHECK(registration->addr <= (char *)addr);
    CHECK((char *)addr + len <= registration->addr + registration->len);
    CHECK_EQ(registration->access & access, access);
    return ref;
}

bool fixture_last_get_hit(void)
{
    return !pinned_in_get;
}

void fixture_check(struct fixture *fixture, const struct pindown_ref *ref, void *addr, size_t len)
{
    const struct registration *const registration = ref->handle;
    CHECK(registration->owner);
    if (fixture->device && !pinned_fresh(fixture->device, registration->pages, addr, len))
        FAIL("stale: the device sees other pages at %p", addr);
}

bool fixture_use(struct fixture *fixture, void *addr, size_t len)
{
    struct pindown_ref *const ref = fixture_get(fixture, addr, len, PINDOWN_LOCAL_WRITE);
    const bool hit = fixture_last_get_hit();
    fixture_check(fixture, ref, addr, len);
    pindown_put(ref);
    return hit;
}

void fixture_replace(struct fixture *fixture, void *addr, size_t len)
{
    map_at(addr, len);
    if (fixture->options.monitor == PINDOWN_MONITOR_MANUAL)
        CHECK_OK(pindown_invalidate(fixture->cache, addr, len));
}

void fixture_expect_working(struct fixture *fixture)
{
    const bool caches = fixture_info(fixture).monitor != PINDOWN_MONITOR_DISABLED;
    char *const buffer = map_apart(pages(2));
    for (int round = 0; round < 2; round++) {
        CHECK(!fixture_use(fixture, buffer, pages(2)));
        CHECK_EQ(fixture_use(fixture, buffer, pages(2)), caches);
        fixture_replace(fixture, buffer + pages(1), pages(1));
    }
    unmap(buffer - pages(1), pages(4));
}

void fixture_expect_fast(struct fixture *fixture, enum pindown_monitor monitor, void *addr,
                         size_t len)
{
    enum { HITS = 20 };
    /*
     * The first use may miss, and the second may be slow because it unpins entries that an earlier
     * release invalidated.
     */
    fixture_use(fixture, addr, len);
    fixture_use(fixture, addr, len);
    const struct pindown_monitor_info info = fixture_info(fixture);
    if (info.monitor != monitor || info.uses & PINDOWN_USES_PROBE)
        FAIL("not %s, but %s", pindown_monitor_name(monitor), info.why);
    const uint64_t before = fixture_stats(fixture).fast_hits;
    for (int i = 0; i < HITS; i++)
        CHECK(fixture_use(fixture, addr, len));
    CHECK_EQ(fixture_stats(fixture).fast_hits - before, HITS);
}

struct pindown_stats fixture_stats(struct fixture *fixture)
{
    struct pindown_stats stats = {.size = sizeof stats};
    CHECK_OK(pindown_stats(fixture->cache, &stats));
    return stats;
}

struct pindown_monitor_info fixture_info(struct fixture *fixture)
{
    struct pindown_monitor_info info = {.size = sizeof info};
    CHECK_OK(pindown_describe(fixture->cache, &info));
    return info;
}

void raw_replace(void *addr, size_t len)
{
    CHECK(raw_mmap(addr, len, ANONYMOUS | MAP_NORESERVE | MAP_FIXED) == addr);
}

void step_use_new_buffer(void *ctx, uint64_t *random)
{
    struct fixture *const fixture = ctx;
    const size_t len = pages(1 + test_random(random) % 3);
    char *const buffer = map(len);
    fixture_use(fixture, buffer, len);
    fixture_use(fixture, buffer, len);
    if (fixture->options.monitor == PINDOWN_MONITOR_MANUAL)
        CHECK_OK(pindown_invalidate(fixture->cache, buffer, len));
    unmap(buffer, len);
}
