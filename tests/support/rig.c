/* SPDX-License-Identifier: MIT */
#include "rig.h"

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
    struct rig *const rig = ctx;
    int error = rig->before_pin ? rig->before_pin(rig, req) : 0;
    if (error)
        return error;
    struct pindown_ref *real = NULL;
    if (rig->device && (error = pindown_get(rig->device->cache, req->addr, req->len, 0, &real)))
        return error;
    struct registration *const registration = malloc(sizeof *registration);
    CHECK(registration);
    *registration = (struct registration){req->addr, req->len, real, req->access, getpid()};
    rig->live++;
    rig->pins++;
    rig->live_bytes += req->len;
    rig->pinned_bytes += req->len;
    pinned_in_get = true;
    *handle = registration;
    return 0;
}

static int unpin(void *ctx, void *handle)
{
    struct rig *const rig = ctx;
    struct registration *const registration = handle;
    if (registration->owner != getpid())
        FAIL("a registration was unpinned twice, or by a child");
    const int error = rig->before_unpin ? rig->before_unpin(rig, registration) : 0;
    if (error)
        return error;
    pindown_put(registration->pages);
    rig->live--;
    rig->live_bytes -= registration->len;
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

int rig_try_open(struct rig *rig, int monitor)
{
    /* The pages are pinned through a second cache, one that keeps nothing. */
    if (!rig->on_paper && !rig->device)
        rig->device = pinned_open(PINDOWN_MONITOR_DISABLED);
    rig->backend.size = sizeof rig->backend;
    rig->backend.pin = pin;
    rig->backend.unpin = unpin;
    rig->options.size = sizeof rig->options;
    rig->options.monitor = (uint32_t)monitor;
    return pindown_open(&rig->backend, rig, &rig->options, &rig->cache);
}

void rig_open(struct rig *rig, int monitor)
{
    const int error = rig_try_open(rig, monitor);
    if (error == -ENOSYS && !should_work(monitor))
        test_skip("%s", pindown_last_error());
    CHECK_OK(error);
    const struct pindown_monitor_info info = rig_info(rig);
    if (monitor == PINDOWN_MONITOR_AUTO && info.monitor == PINDOWN_MONITOR_DISABLED) {
        if (should_work(monitor))
            FAIL("%s", info.why);
        test_skip("%s", info.why);
    }
}

void rig_close(struct rig *rig)
{
    CHECK_OK(pindown_close(rig->cache));
    CHECK_EQ(rig->live, 0);
    if (rig->device)
        pinned_close(rig->device);
    rig->device = NULL;
}

struct pindown_ref *rig_get(struct rig *rig, void *addr, size_t len, unsigned access)
{
    struct pindown_ref *ref;
    pinned_in_get = false;
    CHECK_OK(pindown_get(rig->cache, addr, len, access, &ref));
    const struct registration *const registration = ref->handle;
    CHECK(registration->owner);
    CHECK(registration->addr <= (char *)addr);
    CHECK((char *)addr + len <= registration->addr + registration->len);
    CHECK_EQ(registration->access & access, access);
    return ref;
}

bool rig_last_get_hit(void)
{
    return !pinned_in_get;
}

void rig_check(struct rig *rig, const struct pindown_ref *ref, void *addr, size_t len)
{
    const struct registration *const registration = ref->handle;
    CHECK(registration->owner);
    if (rig->device && !pinned_fresh(rig->device, registration->pages, addr, len))
        FAIL("stale: the device sees other pages at %p", addr);
}

bool rig_use(struct rig *rig, void *addr, size_t len)
{
    struct pindown_ref *const ref = rig_get(rig, addr, len, PINDOWN_LOCAL_WRITE);
    const bool hit = rig_last_get_hit();
    rig_check(rig, ref, addr, len);
    pindown_put(ref);
    return hit;
}

void rig_replace(struct rig *rig, void *addr, size_t len)
{
    map_at(addr, len);
    if (rig->options.monitor == PINDOWN_MONITOR_MANUAL)
        CHECK_OK(pindown_invalidate(rig->cache, addr, len));
}

void rig_prove(struct rig *rig)
{
    const bool caches = rig_info(rig).monitor != PINDOWN_MONITOR_DISABLED;
    char *const buffer = map_apart(pages(2));
    for (int round = 0; round < 2; round++) {
        CHECK(!rig_use(rig, buffer, pages(2)));
        CHECK_EQ(rig_use(rig, buffer, pages(2)), caches);
        rig_replace(rig, buffer + pages(1), pages(1));
    }
    unmap(buffer - pages(1), pages(4));
}

void rig_expect_fast(struct rig *rig, enum pindown_monitor monitor, void *addr, size_t len)
{
    enum { HITS = 20 };
    /* A miss, and a hit that may have to unpin what an earlier release has left. */
    rig_use(rig, addr, len);
    rig_use(rig, addr, len);
    const struct pindown_monitor_info info = rig_info(rig);
    if (info.monitor != monitor || info.uses & PINDOWN_USES_PROBE)
        FAIL("not %s, but %s", pindown_monitor_name(monitor), info.why);
    const uint64_t before = rig_stats(rig).fast_hits;
    for (int i = 0; i < HITS; i++)
        CHECK(rig_use(rig, addr, len));
    CHECK_EQ(rig_stats(rig).fast_hits - before, HITS);
}

struct pindown_stats rig_stats(struct rig *rig)
{
    struct pindown_stats stats = {.size = sizeof stats};
    CHECK_OK(pindown_stats(rig->cache, &stats));
    return stats;
}

struct pindown_monitor_info rig_info(struct rig *rig)
{
    struct pindown_monitor_info info = {.size = sizeof info};
    CHECK_OK(pindown_describe(rig->cache, &info));
    return info;
}

void raw_replace(void *addr, size_t len)
{
    CHECK(raw_mmap(addr, len, ANONYMOUS | MAP_NORESERVE | MAP_FIXED) == addr);
}

void step_use_new_buffer(void *ctx, uint64_t *random)
{
    struct rig *const rig = ctx;
    const size_t len = pages(1 + test_random(random) % 3);
    char *const buffer = map(len);
    rig_use(rig, buffer, len);
    rig_use(rig, buffer, len);
    if (rig->options.monitor == PINDOWN_MONITOR_MANUAL)
        CHECK_OK(pindown_invalidate(rig->cache, buffer, len));
    unmap(buffer, len);
}
