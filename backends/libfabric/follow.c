/* SPDX-License-Identifier: MIT */
/*
 * Sees registrations coming. libfabric's calls are inline, and go through tables in the fabric and
 * the domain. So each followed object gets a copy of its table, with our functions in it.
 */
#include "import.h"
#include "ranges.h"
#include "region.h"

#include <errno.h>
#include <rdma/fi_domain.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

union table {
    struct fi_ops_fabric fabric;
    struct fi_ops_mr mr;
    char room[256]; /* for the longer tables of a newer libfabric */
};

/*
 * A record is never freed, so that lookups need no lock. It serves the next object at the same
 * address, once its own has been closed.
 */
struct followed {
    const void *object;
    struct followed *next;
    const void *real;
    union table ours;
};

static struct followed *_Atomic records;

static struct followed *record_of(const void *object)
{
    struct followed *record = atomic_load(&records);
    while (record && record->object != object)
        record = record->next;
    return record;
}

/* Returns the copy, or NULL if there is no memory. size is what the table says of itself. */
static union table *copy_table(const void *object, const void *real, size_t size)
{
    struct followed *record = record_of(object);
    if (!record) {
        record = calloc(1, sizeof *record);
        if (!record)
            return NULL;
        record->object = object;
        while (!atomic_compare_exchange_weak(&records, &record->next, record))
            continue;
    }
    record->real = real;
    return memcpy(&record->ours, real, size);
}

static const struct fi_ops_mr *real_mr_ops(const struct fid *domain)
{
    return record_of(domain)->real;
}

/* iov is NULL for a registration that libfabric does not cache in host memory. */
static uint64_t before_call(const struct iovec *iov)
{
    return iov && pd_ofi_import_running() ? pd_ofi_ranges_before_call(iov->iov_base, iov->iov_len)
                                          : pd_ofi_ranges_before_call(NULL, 0);
}

static int after_call(uint64_t before, int result)
{
    pd_ofi_ranges_after_call(before);
    return result;
}

static int reg(struct fid *domain, const void *addr, size_t len, uint64_t access, uint64_t offset,
               uint64_t key, uint64_t flags, struct fid_mr **mr, void *context)
{
    const uint64_t before = before_call(&(struct iovec){(void *)addr, len});
    return after_call(before, real_mr_ops(domain)->reg(domain, addr, len, access, offset, key,
                                                       flags, mr, context));
}

static int regv(struct fid *domain, const struct iovec *iov, size_t count, uint64_t access,
                uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **mr, void *context)
{
    const uint64_t before = before_call(count == 1 ? iov : NULL);
    return after_call(before, real_mr_ops(domain)->regv(domain, iov, count, access, offset, key,
                                                        flags, mr, context));
}

static int regattr(struct fid *domain, const struct fi_mr_attr *attr, uint64_t flags,
                   struct fid_mr **mr)
{
    const bool on_host = attr && attr->iface == FI_HMEM_SYSTEM && !(flags & PD_OFI_MR_DMABUF);
    const uint64_t before = before_call(on_host && attr->iov_count == 1 ? attr->mr_iov : NULL);
    return after_call(before, real_mr_ops(domain)->regattr(domain, attr, flags, mr));
}

/* A domain that cannot be followed works all the same. */
static void follow_domain(struct fid_domain *domain)
{
    const struct fi_ops_mr *const real = domain->mr;
    if (!real || real->size < sizeof *real || real->size > sizeof(union table))
        return;
    union table *const ours = copy_table(domain, real, real->size);
    if (!ours)
        return;
    ours->mr.reg = reg;
    ours->mr.regv = regv;
    ours->mr.regattr = regattr;
    domain->mr = &ours->mr;
}

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain,
                       void *context)
{
    const struct fi_ops_fabric *const real = record_of(fabric)->real;
    const int result = real->domain(fabric, info, domain, context);
    if (result == 0)
        follow_domain(*domain);
    return result;
}

int pindown_libfabric_follow(struct fid_fabric *fabric)
{
    if (!fabric)
        return pindown_fail(-EINVAL, "the fabric is NULL");
    const struct fi_ops_fabric *const real = fabric->ops;
    if (real->domain == open_domain)
        return 0;
    if (real->size <= offsetof(struct fi_ops_fabric, trywait) || real->size > sizeof(union table))
        return pindown_fail(-EOPNOTSUPP, "the fabric's operations have an unknown size");
    union table *const ours = copy_table(fabric, real, real->size);
    if (!ours)
        return pindown_fail(-ENOMEM, "no memory to follow a fabric");
    ours->fabric.domain = open_domain;
    fabric->ops = &ours->fabric;
    return 0;
}
