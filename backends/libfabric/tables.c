/* SPDX-License-Identifier: MIT */
/*
 * libfabric's calls are inline, and go through tables in the fabric and the domain. So each
 * followed object gets a copy of its table, with our functions in it.
 */
#include "tables.h"

#include <errno.h>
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
    const struct pd_ofi_observer *observer;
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

/*
 * Another follower may have put its table over ours, and a second copy would make the two call each
 * other. So an object is left alone unless it has the table that we first found at its address.
 */
static bool may_be_followed(const void *object, const void *table)
{
    const struct followed *const record = record_of(object);
    return record && record->real != table;
}

/* Returns the copy, or NULL if there is no memory. size is what the table says of itself. */
static union table *copy_table(const void *object, const void *real, size_t size,
                               const struct pd_ofi_observer *observer)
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
    record->observer = observer;
    record->real = real;
    return memcpy(&record->ours, real, size);
}

struct call {
    const struct fi_ops_mr *real;
    const struct pd_ofi_observer *observer;
    struct pd_ofi_registration registration;
};

static struct call begin(const struct fid *domain, const struct iovec *iov, size_t count,
                         bool on_host)
{
    const struct followed *const record = record_of(domain);
    struct call call = {record->real, record->observer, {.on_host = on_host}};
    if (iov && count == 1)
        call.registration.range = *iov;
    call.observer->before(&call.registration);
    return call;
}

static int finish(const struct call *call, int result, struct fid_mr *const *mr)
{
    call->observer->after(&call->registration, result == 0 ? *mr : NULL);
    return result;
}

static int reg(struct fid *domain, const void *addr, size_t len, uint64_t access, uint64_t offset,
               uint64_t key, uint64_t flags, struct fid_mr **mr, void *context)
{
    const struct call call = begin(domain, &(struct iovec){(void *)addr, len}, 1, true);
    return finish(&call, call.real->reg(domain, addr, len, access, offset, key, flags, mr, context),
                  mr);
}

static int regv(struct fid *domain, const struct iovec *iov, size_t count, uint64_t access,
                uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **mr, void *context)
{
    const struct call call = begin(domain, iov, count, true);
    return finish(&call,
                  call.real->regv(domain, iov, count, access, offset, key, flags, mr, context), mr);
}

static int regattr(struct fid *domain, const struct fi_mr_attr *attr, uint64_t flags,
                   struct fid_mr **mr)
{
    const struct call call =
        attr && !(flags & PD_OFI_MR_DMABUF)
            ? begin(domain, attr->mr_iov, attr->iov_count, attr->iface == FI_HMEM_SYSTEM)
            : begin(domain, NULL, 0, false);
    return finish(&call, call.real->regattr(domain, attr, flags, mr), mr);
}

/* A domain that cannot be followed works all the same. */
static void follow_domain(struct fid_domain *domain, const struct pd_ofi_observer *observer)
{
    const struct fi_ops_mr *const real = domain->mr;
    if (!real || may_be_followed(domain, real) || real->size < sizeof *real ||
        real->size > sizeof(union table))
        return;
    union table *const ours = copy_table(domain, real, real->size, observer);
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
    const struct followed *const record = record_of(fabric);
    const struct fi_ops_fabric *const real = record->real;
    const int result = real->domain(fabric, info, domain, context);
    if (result == 0)
        follow_domain(*domain, record->observer);
    return result;
}

int pd_ofi_tables_follow(struct fid_fabric *fabric, const struct pd_ofi_observer *observer)
{
    const struct fi_ops_fabric *const real = fabric->ops;
    if (may_be_followed(fabric, real))
        return 0;
    if (real->size <= offsetof(struct fi_ops_fabric, trywait) || real->size > sizeof(union table))
        return -EOPNOTSUPP;
    union table *const ours = copy_table(fabric, real, real->size, observer);
    if (!ours)
        return -ENOMEM;
    ours->fabric.domain = open_domain;
    fabric->ops = &ours->fabric;
    return 0;
}
