/* SPDX-License-Identifier: MIT */
/* The layer that layer.h declares. */
#include "layer.h"
#include "support/harness.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

struct net *net;
struct fid_domain layer;
struct fid_ep endpoint;
struct pindown_cache *cache;
int open_regions;
struct own_cache own_cache;
struct fault fault;
int (*before_registering)(const struct fi_mr_attr *attr);

static bool fails(void)
{
    fault.calls++;
    return fault.calls >= fault.first && fault.calls <= fault.last;
}

/*
 * calloc() and getrandom() are the backend's own sources of failure. Other libraries still get
 * libc's.
 */
void *__real_calloc(size_t count, size_t size);
void *__wrap_calloc(size_t count, size_t size);
ssize_t __wrap_getrandom(void *buffer, size_t len, unsigned flags);

void *__wrap_calloc(size_t count, size_t size)
{
    return fault.error == -FI_EIO && fails() ? NULL : __real_calloc(count, size);
}

ssize_t __wrap_getrandom(void *buffer, size_t len, unsigned flags)
{
    errno = ENOSYS;
    return fault.error == -FI_EIO && fails() ? -1 : syscall(SYS_getrandom, buffer, len, flags);
}

static int close_region(struct fid *fid)
{
    struct region *const region = (struct region *)fid;
    const bool failed = fault.error != -FI_ENOKEY && fails();
    if (!failed || fault.close_frees) {
        CHECK_EQ(fi_close(&region->real->fid), 0);
        open_regions--;
        CHECK_EQ(munmap(region, PAGE), 0); /* so that a second close crashes */
    }
    return failed ? fault.error : 0;
}

static int bind_region(struct fid *fid, struct fid *to, uint64_t flags)
{
    struct region *const region = (struct region *)fid;
    CHECK(!region->enabled && flags == 0);
    region->bound = to;
    return fails() ? fault.error : 0;
}

static int control_region(struct fid *fid, int command, void *arg)
{
    struct region *const region = (struct region *)fid;
    if (fails())
        return fault.error;
    if (command == FI_ENABLE) {
        region->enabled = region->bound != NULL;
        return 0;
    }
    const struct fi_mr_raw_attr *const raw = arg;
    CHECK(command == FI_GET_RAW_MR && *raw->key_size >= RAW_SIZE);
    memset(raw->raw_key, 0xab, RAW_SIZE);
    memcpy(raw->raw_key + RAW_SIZE - sizeof(void *), &fid, sizeof(void *));
    *raw->key_size = RAW_SIZE;
    *raw->base_addr = RAW_BASE;
    return 0;
}

static int register_attr(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags,
                         struct fid_mr **mr)
{
    static struct fi_ops ops = {
        .size = sizeof ops, .close = close_region, .bind = bind_region, .control = control_region};
    (void)fid;
    if (fails())
        return fault.error;
    struct fid_mr *real;
    int result = before_registering ? before_registering(attr) : 0;
    if (!result)
        result = fi_mr_reg(net->domain, attr->mr_iov->iov_base, attr->mr_iov->iov_len, attr->access,
                           0, attr->requested_key, 0, &real, NULL);
    if (result)
        return result;
    struct region *const region = (struct region *)map_pages(PAGE);
    *region = (struct region){*real, real, NULL, *attr, flags, false};
    region->mr.fid.ops = &ops;
    if (++own_cache.registrations == own_cache.hit)
        region->mr.key = own_cache.last_key;
    own_cache.last_key = region->mr.key;
    open_regions++;
    *mr = &region->mr;
    return 0;
}

static int register_one(struct fid *fid, const void *addr, size_t len, uint64_t access,
                        uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **mr,
                        void *context)
{
    const struct iovec iov = {(void *)addr, len};
    const struct fi_mr_attr attr = {.mr_iov = &iov,
                                    .iov_count = 1,
                                    .access = access,
                                    .offset = offset,
                                    .requested_key = key,
                                    .context = context};
    return register_attr(fid, &attr, flags, mr);
}

void set_up(int mr_mode, size_t key_size, const char *provider)
{
    static struct fi_ops_mr ops = {
        .size = sizeof ops, .reg = register_one, .regattr = register_attr};
    net = net_open(0);
    layer.mr = &ops;
    net->info->domain_attr->mr_mode = mr_mode;
    net->info->domain_attr->mr_key_size = key_size;
    free(net->info->fabric_attr->prov_name);
    net->info->fabric_attr->prov_name = strdup(provider);
}

int open_cache(const struct pindown_options *options)
{
    const struct pindown_libfabric_options fabric_options = {.size = sizeof fabric_options,
                                                             .endpoint = &endpoint,
                                                             .mr_flags = FI_RMA_PMEM,
                                                             .iface = FI_HMEM_CUDA,
                                                             .device = 3};
    return pindown_libfabric_open(&layer, net->info, &fabric_options, options, &cache);
}

const struct region *hold(void *addr, size_t len, unsigned access, struct pindown_ref **ref)
{
    CHECK_OK(pindown_get(cache, addr, len, access, ref));
    return (const struct region *)pindown_libfabric_mr(*ref);
}
