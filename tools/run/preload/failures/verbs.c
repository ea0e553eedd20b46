/* SPDX-License-Identifier: MIT */
/* Finds the cause of a failed verbs registration. The errno and the facts must both fit it. */
#include "../../../../common/gpu_direct.h"
#include "../../../../common/marks.h"
#include "../gpu_driver.h"
#include "../record.h"
#include "../regions.h"
#include "../releases.h"
#include "cgroup.h"
#include "explain.h"
#include "interpose.h"
#include "lock_limit.h"
#include "memory.h"
#include "rows.h"

#include <infiniband/verbs.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/vfs.h>

enum {
    LOW_ADDRESS = 1 << 20,
    DMABUF_FILE_SYSTEM = 0x444d4142,
    NEEDS_LOCAL_WRITE = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC,
    PINS_FOR_WRITING = NEEDS_LOCAL_WRITE | IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND,
};

static bool is_unsupported(int error)
{
    return error == EOPNOTSUPP || error == EPROTONOSUPPORT;
}

/* Drivers differ in the errno that they give when they are out of room. */
static bool may_mean_full(int error)
{
    return pd_may_mean_full(-error);
}

/* A limit that the device does not report is 0. */
static struct ibv_device_attr device_limits(struct ibv_context *context)
{
    static struct interposed entry = {.name = "ibv_query_device"};
    int (*const query)(struct ibv_context *, struct ibv_device_attr *) = interpose_real(&entry);
    struct ibv_device_attr limits = {0};
    return query && query(context, &limits) == 0 ? limits : (struct ibv_device_attr){0};
}

/*
 * Whether libibverbs marks registered pages MADV_DONTFORK. ibv_is_fork_initialized() does not say
 * on newer kernels, so libibverbs is asked to mark a scratch page. That page needs a low address:
 * once a mark has failed, rdma-core 44 makes no more marks above it.
 */
static bool marks_pages(void)
{
    static struct interposed mark_entry = {.name = "ibv_dontfork_range"};
    static struct interposed unmark_entry = {.name = "ibv_dofork_range"};
    int (*const mark)(void *, size_t) = interpose_real(&mark_entry);
    int (*const unmark)(void *, size_t) = interpose_real(&unmark_entry);
    const size_t page = (size_t)getpagesize();
    char *const scratch =
        mmap((void *)LOW_ADDRESS, 3 * page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (scratch == MAP_FAILED)
        return false;
    bool marked = false;
    if (mark && unmark && mark(scratch + page, page) == 0) {
        marked = pd_middle_is_marked(scratch, page);
        unmark(scratch + page, page);
    }
    munmap(scratch, 3 * page);
    return marked;
}

/* libibverbs rounds a mark to small pages, and the kernel refuses one that splits a huge page. */
static bool mark_splits_huge_page(struct span range, struct failure_facts *facts)
{
    if (getenv("RDMAV_HUGEPAGES_SAFE") || !marks_pages())
        return false;
    const uint64_t start = range.addr - range.addr % (uint64_t)getpagesize();
    const uint64_t edges[] = {start, start + pinned_size(range)};
    for (size_t i = 0; i < 2; i++) {
        const uint64_t page_size = memory_details(edges[i]).page_size;
        if (page_size && edges[i] % page_size) {
            facts->at = edges[i];
            facts->limit = page_size;
            return true;
        }
    }
    return false;
}

static enum failure_cause examine_dmabuf(const struct verbs_request *request, int error,
                                         struct failure_facts *facts)
{
    struct statfs system;
    struct stat file;
    if (error != EBADF && error != EINVAL)
        return FAILURE_UNKNOWN;
    if (fstatfs(request->dmabuf.fd, &system) != 0 || fstat(request->dmabuf.fd, &file) != 0)
        return errno == EBADF ? FAILURE_NOT_DMABUF : FAILURE_UNKNOWN;
    if (system.f_type != DMABUF_FILE_SYSTEM)
        return FAILURE_NOT_DMABUF;
    facts->at = request->dmabuf.offset;
    facts->limit = (uint64_t)file.st_size;
    return facts->at > facts->limit || request->range.len > facts->limit - facts->at
               ? FAILURE_PAST_DMABUF
               : FAILURE_UNKNOWN;
}

/* The kernel counts a region's pages in 32 bits, and the range must not wrap around. */
static uint64_t kernel_size_limit(struct span range)
{
    const uint64_t page = (uint64_t)getpagesize(), most = UINT32_MAX * page;
    return UINT64_MAX - range.addr < most ? UINT64_MAX - range.addr : most;
}

static enum failure_cause examine_arguments(const struct verbs_request *request,
                                            struct failure_facts *facts)
{
    if (!request->range.len)
        return FAILURE_EMPTY;
    facts->limit = kernel_size_limit(request->range);
    if (request->range.len > facts->limit)
        return FAILURE_TOO_LARGE;
    return mark_splits_huge_page(request->range, facts) ? FAILURE_FORK_MARKS : FAILURE_UNKNOWN;
}

/* A limit of 0 gives EPERM. Some drivers turn the ENOMEM of any other limit into EFAULT. */
static enum failure_cause examine_lock_limit(struct span range, int error,
                                             struct failure_facts *facts)
{
    struct lock_facts lock;
    if (!lock_limit_examine(LOCK_PER_PROCESS, &lock))
        return FAILURE_UNKNOWN;
    lock.needed = pinned_size(range);
    if (error == EPERM ? lock.limit != 0 : !lock_limit_is_exceeded(&lock))
        return FAILURE_UNKNOWN;
    facts->lock = lock;
    return FAILURE_LOCK_LIMIT;
}

/*
 * ENOMEM can come before the kernel has looked at the pages: from the lock limit, or from a fork
 * mark on a hole. A higher limit would not help a hole or GPU memory, so those are named first.
 */
static enum failure_cause examine_pin(const struct verbs_request *request, int error,
                                      struct failure_facts *facts)
{
    if (error == EINVAL)
        return examine_arguments(request, facts);
    if (error == EPERM)
        return examine_lock_limit(request->range, error, facts);
    if (error != EFAULT && error != ENOMEM)
        return FAILURE_UNKNOWN;
    const enum gpu_kind gpu = gpu_kind_of(request->range.addr);
    if (gpu == GPU_MANAGED)
        return FAILURE_MANAGED_MEMORY;
    if (gpu == GPU_DEVICE)
        return pd_has_peer_memory() ? FAILURE_UNKNOWN : FAILURE_NO_PEER_MEMORY;
    const enum demand demand = error == ENOMEM                      ? DEMAND_MAPPED
                               : request->access & PINS_FOR_WRITING ? DEMAND_WRITABLE
                                                                    : DEMAND_READABLE;
    const struct iovec buffer = {(void *)request->range.addr, request->range.len};
    const enum failure_cause cause = memory_examine(&buffer, 1, demand, facts);
    return cause ? cause : examine_lock_limit(request->range, error, facts);
}

struct region_count {
    uintptr_t context;
    uint64_t count;
};

static void count_region(void *ctx, const struct registration *registration)
{
    struct region_count *const regions = ctx;
    regions->count += registration->name.owner == regions->context;
}

static enum failure_cause examine_device(const struct verbs_request *request, int error,
                                         struct failure_facts *facts)
{
    if (error == EAGAIN && cgroup_is_full(request->context->device->name, facts))
        return FAILURE_TOO_MANY_OBJECTS;
    const struct ibv_device_attr limits = device_limits(request->context);
    /* An on-demand region of the whole address space is a special case that has no size. */
    if (limits.max_mr_size && request->range.len > limits.max_mr_size &&
        !(request->access & IBV_ACCESS_ON_DEMAND && request->range.len == SIZE_MAX)) {
        facts->limit = limits.max_mr_size;
        return FAILURE_TOO_LARGE;
    }
    if (!may_mean_full(error) || limits.max_mr <= 0)
        return FAILURE_UNKNOWN;
    struct region_count regions = {(uintptr_t)request->context, 0};
    regions_visit(count_region, &regions);
    facts->limit = (uint64_t)limits.max_mr;
    return regions.count >= facts->limit ? FAILURE_TOO_MANY_REGIONS : FAILURE_UNKNOWN;
}

static enum failure_cause examine(const void *argument, int error, struct failure_facts *facts)
{
    const struct verbs_request *const request = argument;
    const bool is_dmabuf = request->call == CALL_REG_DMABUF_MR;
    const bool on_demand = request->access & IBV_ACCESS_ON_DEMAND;
    facts->addr = request->range.addr;
    facts->len = request->range.len;
    /* UCX and NCCL pass no descriptor, and tell from the errno whether the driver has the call. */
    if (is_dmabuf && request->dmabuf.fd == -1)
        return FAILURE_PROBE;
    if (is_unsupported(error))
        return is_dmabuf                        ? FAILURE_NO_DMABUF
               : request->call == CALL_REREG_MR ? FAILURE_NO_REREG
               : on_demand                      ? FAILURE_NO_PAGING
                                                : FAILURE_UNKNOWN;
    if (error == EINVAL && request->access & NEEDS_LOCAL_WRITE &&
        !(request->access & IBV_ACCESS_LOCAL_WRITE))
        return FAILURE_BAD_ACCESS;
    const enum failure_cause cause = is_dmabuf   ? examine_dmabuf(request, error, facts)
                                     : on_demand ? FAILURE_UNKNOWN
                                                 : examine_pin(request, error, facts);
    if (cause || !(error == EINVAL || may_mean_full(error)))
        return cause;
    return examine_device(request, error, facts);
}

void explain_verbs(const struct verbs_request *request, int error)
{
    uint64_t hash = hash_mix(hash_mix(0, request->range.addr), request->range.len);
    hash = hash_mix(hash_mix(hash, (uintptr_t)request->context), request->dmabuf.offset);
    hash = hash_mix(hash, (uint64_t)request->access << 32 | (uint32_t)request->dmabuf.fd);
    failure_record((struct failed_call){request->call, error, hash}, examine, request);
}
