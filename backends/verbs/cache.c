/* SPDX-License-Identifier: MIT */
#include <pindown/verbs.h>

#include "../../common/gpu_direct.h"
#include "../../common/sized.h"
#include "fork.h"
#include "region.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum { KNOWN_FLAGS = PINDOWN_VERBS_RELAXED_ORDERING | PINDOWN_VERBS_ON_DEMAND };

struct domain {
    struct ibv_pd *pd;
    struct pindown_verbs_info info;
    bool has_paging, on_demand, must_mark;
    atomic_bool relaxed; /* cleared once the device has refused it; orders nothing */
};

static unsigned verbs_access(unsigned access)
{
    unsigned bits = 0;
    if (access & PINDOWN_LOCAL_WRITE)
        bits |= IBV_ACCESS_LOCAL_WRITE;
    if (access & PINDOWN_REMOTE_READ)
        bits |= IBV_ACCESS_REMOTE_READ;
    if (access & PINDOWN_REMOTE_WRITE)
        bits |= IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_LOCAL_WRITE;
    if (access & PINDOWN_REMOTE_ATOMIC)
        bits |= IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_LOCAL_WRITE;
    return bits;
}

/* The kernel is meant to ignore a hint that it does not know, but a driver may still refuse it. */
static int register_hinted(struct domain *domain, struct pd_verbs_range range, unsigned access,
                           struct ibv_mr **mr)
{
    if (!atomic_load_explicit(&domain->relaxed, memory_order_relaxed))
        return pd_verbs_register(domain->pd, range, access, mr);
    int error = pd_verbs_register(domain->pd, range, access | IBV_ACCESS_RELAXED_ORDERING, mr);
    if (error != -EINVAL && error != -EOPNOTSUPP)
        return error;
    error = pd_verbs_register(domain->pd, range, access, mr);
    if (!error)
        atomic_store_explicit(&domain->relaxed, false, memory_order_relaxed);
    return error;
}

struct pinning {
    struct domain *domain;
    const struct pindown_request *req;
    unsigned access;
    struct ibv_mr *mr;
};

static int by_dmabuf(void *ctx, int fd, uint64_t offset)
{
    struct pinning *const pinning = ctx;
    return register_hinted(
        pinning->domain, (struct pd_verbs_range){pinning->req->addr, pinning->req->len, fd, offset},
        pinning->access, &pinning->mr);
}

static int by_address(void *pinning)
{
    return by_dmabuf(pinning, -1, 0);
}

/* Its pages move, and only on-demand paging follows them. */
static int register_managed(struct pinning *pinning)
{
    if (pinning->domain->has_paging)
        pinning->access |= IBV_ACCESS_ON_DEMAND;
    const int error = by_address(pinning);
    if (error == -EFAULT && !pinning->domain->has_paging)
        return pindown_fail(-EOPNOTSUPP, "%s has no on-demand paging, which managed memory needs",
                            pd_verbs_device_name(pinning->domain->pd));
    return error;
}

static int pin(void *ctx, const struct pindown_request *req, void **handle)
{
    struct domain *const domain = ctx;
    const bool host = !(req->flags & PINDOWN_REQUEST_DEVICE);
    const unsigned paging = host && domain->on_demand ? IBV_ACCESS_ON_DEMAND : 0;
    struct pinning pinning = {domain, req, verbs_access(req->access) | paging, NULL};
    int error =
        host ? by_address(&pinning)
        : pindown_pin_memory(req)->flags & PINDOWN_MEMORY_MANAGED
            ? register_managed(&pinning)
            : pd_register_gpu_direct(req, (struct pd_gpu_direct){by_dmabuf, by_address, &pinning});
    if (error == -EINVAL && host && domain->info.fork == PINDOWN_BACKEND_FORK_HOLES)
        return pindown_fail(error,
                            "%s; after ibv_fork_init(), huge pages need RDMAV_HUGEPAGES_SAFE=1",
                            pindown_last_error());
    if (error)
        return error;
    error = host && domain->must_mark ? pd_verbs_mark(req->addr, req->len) : 0;
    if (error) {
        pd_verbs_discard(pinning.mr);
        return error;
    }
    *handle = pinning.mr;
    return 0;
}

static int unpin(void *ctx, void *handle)
{
    (void)ctx;
    return pd_verbs_deregister(handle);
}

static int query_device(struct domain *domain)
{
    struct ibv_context *const context = domain->pd->context;
    const char *const name = pd_verbs_device_name(domain->pd);
    struct ibv_device_attr_ex attr = {0};
    const int error = pd_verbs_error(ibv_query_device_ex(context, NULL, &attr));
    if (error)
        return pindown_fail(error, "%s: ibv_query_device_ex: %s", name, strerror(-error));
    domain->has_paging = attr.odp_caps.general_caps & IBV_ODP_SUPPORT;
    if (domain->on_demand && !domain->has_paging)
        return pindown_fail(-EOPNOTSUPP, "%s has no on-demand paging", name);

    const bool iwarp = context->device->transport_type == IBV_TRANSPORT_IWARP;
    domain->info = (struct pindown_verbs_info){
        .max_len = attr.orig_attr.max_mr_size < SIZE_MAX ? (size_t)attr.orig_attr.max_mr_size : 0,
        .max_regions = attr.orig_attr.max_mr > 0 ? (size_t)attr.orig_attr.max_mr : 0,
        .read_target_access = PINDOWN_LOCAL_WRITE | (iwarp ? PINDOWN_REMOTE_WRITE : 0),
    };
    return 0;
}

static int query_fork(struct domain *domain)
{
    /* On-demand regions pin nothing, and libibverbs never marks them. */
    if (domain->on_demand)
        return 0;
    struct pd_verbs_fork found;
    const int error = pd_verbs_find_fork(domain->pd, &found);
    if (error)
        return error;
    if (found.marked)
        domain->info.fork = PINDOWN_BACKEND_FORK_HOLES;
    else if (found.needs_marks)
        domain->info.fork = PINDOWN_BACKEND_FORK_MOVES;
    domain->must_mark = found.marked && found.needs_marks;
    return 0;
}

static size_t stricter(size_t limit, size_t other)
{
    return other && (!limit || other < limit) ? other : limit;
}

/* The first domain speaks for the cache. What a fork does is the same for all. */
static void describe_all(struct domain *first, const struct domain *other)
{
    first->info.max_len = stricter(first->info.max_len, other->info.max_len);
    first->info.max_regions = stricter(first->info.max_regions, other->info.max_regions);
    first->info.read_target_access |= other->info.read_target_access;
}

static int make_domain(struct ibv_pd *pd, uint64_t flags, struct domain *first,
                       struct pindown_backend *backend, void **ctx)
{
    if (!pd)
        return pindown_fail(-EINVAL, "the protection domain is NULL");
    struct domain *const domain = *ctx = calloc(1, sizeof *domain);
    if (!domain)
        return pindown_fail(-ENOMEM, "no memory for a verbs cache");
    domain->pd = pd;
    domain->on_demand = flags & PINDOWN_VERBS_ON_DEMAND;
    atomic_init(&domain->relaxed, flags & PINDOWN_VERBS_RELAXED_ORDERING);
    int error = query_device(domain);
    if (!error)
        error = query_fork(domain);
    *backend = (struct pindown_backend){
        .size = sizeof *backend,
        .pin = pin,
        .unpin = unpin,
        .release = free,
        .max_len = domain->info.max_len,
        .max_regions = domain->info.max_regions,
        .flags = PINDOWN_BACKEND_ANY_THREAD | PINDOWN_BACKEND_FORK_UNPINS | domain->info.fork |
                 (domain->on_demand ? PINDOWN_BACKEND_ON_DEMAND : 0),
    };
    if (first)
        describe_all(first, domain);
    return error;
}

int pindown_verbs_open_many(struct ibv_pd *const *pds, size_t count,
                            const struct pindown_verbs_options *verbs,
                            const struct pindown_options *options, struct pindown_cache **cache)
{
    if (!pds || !cache)
        return pindown_fail(-EINVAL, "the %s is NULL", pds ? "output" : "list of domains");
    if (count > PINDOWN_MAX_DOMAINS)
        return pindown_fail(-EINVAL, "a cache has at most %d domains", PINDOWN_MAX_DOMAINS);
    struct pindown_verbs_options known;
    int error = pindown_read_struct("pindown_verbs_options", verbs, sizeof known, &known);
    if (error)
        return error;
    const uintmax_t unknown = known.flags & ~(uint64_t)KNOWN_FLAGS;
    if (unknown)
        return pindown_fail(-E2BIG, "unknown verbs flags %#jx", unknown);

    struct pindown_backend each[PINDOWN_MAX_DOMAINS];
    const struct pindown_backend *backends[PINDOWN_MAX_DOMAINS] = {0};
    void *domains[PINDOWN_MAX_DOMAINS] = {0};
    for (size_t i = 0; i < count && !error; i++) {
        backends[i] = &each[i];
        error = make_domain(pds[i], known.flags, domains[0], &each[i], &domains[i]);
    }
    if (!error)
        error = pindown_open_many(backends, domains, count, options, cache);
    for (size_t i = 0; i < count && error; i++)
        free(domains[i]);
    return error;
}

int pindown_verbs_open(struct ibv_pd *pd, const struct pindown_verbs_options *verbs,
                       const struct pindown_options *options, struct pindown_cache **cache)
{
    return pindown_verbs_open_many(&pd, 1, verbs, options, cache);
}

struct ibv_mr *pindown_verbs_mr(const struct pindown_ref *ref)
{
    return ref->handle;
}

int pindown_verbs_describe(const struct pindown_cache *cache, struct pindown_verbs_info *info)
{
    if (!cache || !info)
        return pindown_fail(-EINVAL, "the %s is NULL", cache ? "output" : "cache");
    const struct domain *const domain = pindown_backend_ctx(cache, pin);
    if (!domain)
        return pindown_fail(-EINVAL, "the cache is not from pindown_verbs_open()");
    if (!pd_sized_write(&domain->info, sizeof domain->info, info))
        return pindown_fail(-EINVAL, "pindown_verbs_info: the size is not set");
    return 0;
}
