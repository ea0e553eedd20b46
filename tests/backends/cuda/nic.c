/* SPDX-License-Identifier: MIT */
#include "nic.h"

#include "support/pinned.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct region {
    struct standin_hold *hold; /* NULL for the host's memory */
    struct pindown_ref *pinned;
};

struct pindown_cache *cache;
struct nic nic;
static struct device *ring;

__typeof__(access) __real_access, __wrap_access;

/* What revokes is a peer-memory driver, so one is loaded in just that mode. */
int __wrap_access(const char *path, int how)
{
    if (!strstr(path, "peer"))
        return __real_access(path, how);
    return strstr(getenv("CUDA_STANDIN") ?: "", "revokes") ? 0 : -1;
}

static int pin(void *ctx, const struct pindown_request *req, void **handle)
{
    (void)ctx;
    const struct pindown_memory *const memory = pindown_pin_memory(req);
    nic.last_kind = memory->kind;
    nic.last_device = memory->device;
    nic.last_flags = memory->flags;
    CHECK(!nic.alignment || ((uintptr_t)req->addr | req->len) % nic.alignment == 0);
    int fd;
    uint64_t offset;
    if (pindown_pin_dmabuf(req, &fd, &offset) == 0) {
        CHECK_EQ(offset, (uintptr_t)req->addr % (size_t)getpagesize());
        CHECK_EQ(close(fd), 0);
        nic.exports++;
    }
    struct region made = {0};
    char *const pages = standin_window(req->addr);
    if (pages != req->addr && !(made.hold = standin_hold(req->addr, req->len)))
        return -EINVAL;
    const struct pindown_request exact = {sizeof exact, pages, req->len, req->access,
                                          PINDOWN_REQUEST_EXACT};
    const int error = pindown_get_ex(ring->cache, &exact, &made.pinned);
    if (error && made.hold)
        standin_let_go(made.hold);
    if (error)
        return error;
    CHECK((*handle = malloc(sizeof made)));
    memcpy(*handle, &made, sizeof made);
    return 0;
}

static int unpin(void *ctx, void *handle)
{
    (void)ctx;
    struct region *const region = handle;
    pindown_put(region->pinned);
    if (region->hold)
        standin_let_go(region->hold);
    free(region);
    return 0;
}

void enter_gpu(int ordinal)
{
    CUcontext context;
    CHECK_CU(cuDevicePrimaryCtxRetain(&context, ordinal));
    CHECK_CU(cuCtxPushCurrent(context));
}

void leave_gpu(void)
{
    CUcontext context;
    CHECK_CU(cuCtxPopCurrent(&context));
}

void start_cuda(const char *modes)
{
    setenv("CUDA_STANDIN", modes, 1);
    CHECK_CU(cuInit(0));
    CHECK_OK(pd_cuda_load());
    enter_gpu(0);
}

void open_nic(void)
{
    ring = pinned_open(PINDOWN_MONITOR_DISABLED);
    const struct pindown_backend backend = {sizeof backend, pin, unpin, .alignment = nic.alignment,
                                            .flags = PINDOWN_BACKEND_FORK_SAFE};
    nic.options.size = sizeof nic.options;
    CHECK_OK(pindown_open(&backend, NULL, &nic.options, &cache));
}

void start_all(const char *modes)
{
    start_cuda(modes);
    open_nic();
    CHECK_OK(pindown_cuda_attach(cache));
}

bool sees_new_bytes(const struct pindown_ref *ref, CUdeviceptr addr, size_t len)
{
    const struct region *const region = ref->handle;
    bool fresh = !region->hold || !standin_is_revoked(region->hold);
    for (size_t done = 0, part; fresh && done < len; done += part) {
        char *const at = standin_window((void *)(addr + done));
        part = GRANULE - (addr + done) % GRANULE;
        part = part < len - done ? part : len - done;
        fresh = pinned_fresh(ring, region->pinned, at, 1) &&
                pinned_fresh(ring, region->pinned, at + part - 1, 1);
    }
    return fresh;
}

bool use(CUdeviceptr addr, size_t len, unsigned access)
{
    const uint64_t misses = stats().misses;
    struct pindown_ref *ref;
    CHECK_OK(pindown_get(cache, (void *)addr, len, access, &ref));
    CHECK(sees_new_bytes(ref, addr, len));
    pindown_put(ref);
    return stats().misses == misses;
}

struct pd_cuda_sample allocate(enum pd_cuda_source source, size_t len)
{
    struct pd_cuda_sample sample = {
        source, source == PD_CUDA_MAPPED ? (unsigned)(len / GRANULE) : 0, .len = len};
    CHECK_OK(pd_cuda_sample_open(&sample));
    return sample;
}

struct pindown_stats stats(void)
{
    struct pindown_stats now = {.size = sizeof now};
    CHECK_OK(pindown_stats(cache, &now));
    return now;
}

void check_described(const char *text)
{
    struct pindown_monitor_info info = {.size = sizeof info};
    CHECK_OK(pindown_describe(cache, &info));
    if (!strstr(info.why, text))
        FAIL("'%s' does not say '%s'", info.why, text);
}
