/* SPDX-License-Identifier: MIT */
#include "region.h"
#include "../../common/gpu_direct.h"
#include "report.h"
#include "tables.h"

#include <errno.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <unistd.h>

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_READ 22
#define MADV_POPULATE_WRITE 23
#endif

enum {
    REMOTE = PINDOWN_REMOTE_READ | PINDOWN_REMOTE_WRITE | PINDOWN_REMOTE_ATOMIC,
    KEY_TRIES = 64,
};

static uint64_t fabric_access(const struct pd_ofi_domain *domain, const struct pindown_request *req)
{
    /*
     * An exact request for remote rights goes without the local uses for which the provider would
     * add more remote rights.
     */
    const bool export = (req->flags & PINDOWN_REQUEST_EXACT) && (req->access & REMOTE);
    const uint32_t barred = export ? REMOTE & ~req->access : 0;
    const struct pd_ofi_traits *const traits = &domain->traits;
    const uint32_t unsure = traits->flags & PD_OFI_RECV_MAY_WRITE ? PINDOWN_REMOTE_WRITE : 0;
    uint64_t access = traits->by_write & barred ? 0 : FI_WRITE;
    access |= traits->by_send & barred ? 0 : FI_SEND;
    if ((req->access & (PINDOWN_LOCAL_WRITE | PINDOWN_REMOTE_WRITE)) && !(unsure & barred)) {
        access |= traits->by_recv & barred ? 0 : FI_RECV;
        access |= traits->by_read & barred ? 0 : FI_READ;
    }
    access &= ~domain->refused;
    if (req->access & PINDOWN_REMOTE_READ)
        access |= FI_REMOTE_READ;
    if (req->access & PINDOWN_REMOTE_WRITE)
        access |= FI_REMOTE_WRITE;
    if (domain->mr_mode & FI_MR_COLLECTIVE)
        access |= FI_COLLECTIVE;
    return access;
}

/* The key is all that guards a region, so a peer must not be able to guess it from another. */
static int random_key(size_t size, uint64_t *key)
{
    const uint64_t mask = size && size < sizeof *key ? (UINT64_C(1) << 8 * size) - 1 : UINT64_MAX;
    for (;;) {
        const ssize_t got = getrandom(key, sizeof *key, 0);
        if (got < 0 && errno != EINTR)
            return pindown_fail(-EIO, "no random key: getrandom: %s", strerror(errno));
        if (got == sizeof *key && (*key &= mask) != FI_KEY_NOTAVAIL)
            return 0;
    }
}

/* What goes with PD_OFI_MR_DMABUF. */
struct dmabuf {
    int fd;
    uint64_t offset;
    size_t len;
    void *base_addr;
};

struct registration {
    const struct pd_ofi_domain *domain;
    const struct pindown_request *req;
    struct fid_mr **mr;
    uint64_t key;
    bool key_taken;
};

static int note_result(struct registration *what, int result, const char *call)
{
    what->key_taken |= result == -FI_ENOKEY;
    return result ? pd_ofi_fail(result, call) : 0;
}

/* A domain without FI_HMEM knows no interface, but its NIC may still take the memory. */
static void name_device(const struct pd_ofi_domain *domain, const struct pindown_memory *memory,
                        struct fi_mr_attr *attr)
{
    static const enum fi_hmem_iface ifaces[] = {[PINDOWN_MEMORY_CUDA] = FI_HMEM_CUDA,
                                                [PINDOWN_MEMORY_ROCM] = FI_HMEM_ROCR,
                                                [PINDOWN_MEMORY_LEVEL_ZERO] = FI_HMEM_ZE};
    if (memory->kind == PINDOWN_MEMORY_OTHER) {
        attr->iface = (enum fi_hmem_iface)domain->options.iface;
        attr->device.reserved = domain->options.device;
    } else if (domain->hmem && memory->kind < sizeof ifaces / sizeof *ifaces) {
        attr->iface = ifaces[memory->kind];
        attr->device.cuda = (int)memory->device; /* each interface has an int there */
    }
}

static int register_device(struct registration *what, const void *where, uint64_t flags)
{
    /* A newer libfabric than these headers copies its own, longer, struct. */
    union {
        char zeros[2 * sizeof(struct fi_mr_attr)];
        struct fi_mr_attr attr;
    } padded = {{0}};
    padded.attr.mr_iov = where;
    padded.attr.iov_count = 1;
    padded.attr.access = fabric_access(what->domain, what->req);
    padded.attr.requested_key = what->key;
    name_device(what->domain, pindown_pin_memory(what->req), &padded.attr);
    const int result = fi_mr_regattr(what->domain->domain, &padded.attr,
                                     what->domain->options.mr_flags | flags, what->mr);
    return note_result(what, result, "fi_mr_regattr");
}

static int by_dmabuf(void *ctx, int fd, uint64_t offset)
{
    struct registration *const what = ctx;
    /* An older library, or a provider that ignores the flag, would read the struct as an iovec. */
    if (FI_VERSION_LT(fi_version(), FI_VERSION(1, 20)))
        return pindown_fail(-EOPNOTSUPP, "that needs libfabric 1.20 or later");
    if (!(what->domain->traits.flags & PD_OFI_TAKES_DMABUF) && !what->domain->hmem)
        return pindown_fail(-EOPNOTSUPP, "that needs a domain with FI_HMEM");
    return register_device(
        what,
        &(struct dmabuf){fd, offset, what->req->len, (void *)((uintptr_t)what->req->addr - offset)},
        PD_OFI_MR_DMABUF);
}

static int by_address(void *ctx)
{
    struct registration *const what = ctx;
    return register_device(what, &(struct iovec){what->req->addr, what->req->len}, 0);
}

static int call_provider(struct registration *what)
{
    const struct pindown_request *const req = what->req;
    if (pindown_pin_memory(req)->flags & PINDOWN_MEMORY_MANAGED)
        return by_address(what);
    if (req->flags & PINDOWN_REQUEST_DEVICE)
        return pd_register_gpu_direct(req, (struct pd_gpu_direct){by_dmabuf, by_address, what});
    const int result =
        fi_mr_reg(what->domain->domain, req->addr, req->len, fabric_access(what->domain, req), 0,
                  what->key, what->domain->options.mr_flags, what->mr, NULL);
    return note_result(what, result, "fi_mr_reg");
}

static int make_mr(const struct pd_ofi_domain *domain, const struct pindown_request *req,
                   struct fid_mr **mr)
{
    const bool our_key = !(domain->mr_mode & FI_MR_PROV_KEY);
    for (int tries = 1;; tries++) {
        struct registration what = {domain, req, .mr = mr};
        int error = our_key ? random_key(domain->key_size, &what.key) : 0;
        if (!error)
            error = call_provider(&what);
        if (!error || !what.key_taken || !our_key || tries == KEY_TRIES)
            return error;
    }
}

/* Under FI_MR_MMU_NOTIFY a page that arrives after the registration would need fi_mr_refresh(). */
static void populate(const struct pindown_request *req)
{
    const size_t lead = (uintptr_t)req->addr % (size_t)getpagesize();
    char *const start = (char *)req->addr - lead;
    if (madvise(start, lead + req->len, MADV_POPULATE_WRITE) != 0)
        madvise(start, lead + req->len, MADV_POPULATE_READ);
}

static int activate(const struct pd_ofi_domain *domain, struct pd_ofi_region *region)
{
    if (domain->mr_mode & FI_MR_ENDPOINT) {
        int result = fi_mr_bind(region->mr, &domain->options.endpoint->fid, 0);
        if (result)
            return pd_ofi_fail(result, "fi_mr_bind");
        result = fi_mr_enable(region->mr);
        if (result)
            return pd_ofi_fail(result, "fi_mr_enable");
    }
    if (domain->mr_mode & FI_MR_RAW) {
        const int result =
            fi_mr_raw_attr(region->mr, &region->base, region->raw_key, &region->raw_size, 0);
        if (result)
            return pd_ofi_fail(result, "fi_mr_raw_attr");
    }
    return 0;
}

int pd_ofi_register(const struct pd_ofi_domain *domain, const struct pindown_request *req,
                    struct pd_ofi_region **region)
{
    const size_t raw_size = domain->mr_mode & FI_MR_RAW ? domain->key_size : 0;
    struct pd_ofi_region *const made = calloc(1, sizeof *made + raw_size);
    if (!made)
        return pindown_fail(-ENOMEM, "no memory for a region");
    made->start = (uintptr_t)req->addr;
    made->base = domain->mr_mode & FI_MR_VIRT_ADDR ? made->start : 0;
    made->raw_size = raw_size;
    if ((domain->mr_mode & FI_MR_MMU_NOTIFY) && !(req->flags & PINDOWN_REQUEST_DEVICE))
        populate(req);

    int error = make_mr(domain, req, &made->mr);
    if (!error && made->mr && (error = activate(domain, made)) != 0)
        fi_close(&made->mr->fid);
    if (error) {
        free(made);
        return error;
    }
    *region = made;
    return 0;
}

int pd_ofi_deregister(const struct pd_ofi_domain *domain, struct pd_ofi_region *region)
{
    const int result = region->mr ? fi_close(&region->mr->fid) : 0;
    if (result) {
        if (domain->traits.flags & PD_OFI_CLOSE_FREES)
            region->mr = NULL;
        return pd_ofi_fail(result, "fi_close of a region");
    }
    free(region);
    return 0;
}

struct fid_mr *pindown_libfabric_mr(const struct pindown_ref *ref)
{
    const struct pd_ofi_region *const region = ref->handle;
    return region->mr;
}

void *pindown_libfabric_desc(const struct pindown_ref *ref)
{
    const struct pd_ofi_region *const region = ref->handle;
    return fi_mr_desc(region->mr);
}

uint64_t pindown_libfabric_key(const struct pindown_ref *ref)
{
    const struct pd_ofi_region *const region = ref->handle;
    return region->raw_size ? FI_KEY_NOTAVAIL : fi_mr_key(region->mr);
}

uint64_t pindown_libfabric_addr(const struct pindown_ref *ref, const void *addr)
{
    const struct pd_ofi_region *const region = ref->handle;
    return region->base + ((uintptr_t)addr - region->start);
}

size_t pindown_libfabric_raw_key(const struct pindown_ref *ref, uint64_t *base_addr,
                                 const uint8_t **key)
{
    const struct pd_ofi_region *const region = ref->handle;
    if (base_addr)
        *base_addr = region->base;
    if (key)
        *key = region->raw_key;
    return region->raw_size;
}
