/* SPDX-License-Identifier: MIT */
/* The cache over a domain: what the provider needs and does, as a pindown backend. */
#include "../../common/sized.h"
#include "probe.h"
#include "region.h"
#include "report.h"

#include <errno.h>
#include <pindown/adapter.h>
#include <rdma/fi_domain.h>
#include <stdlib.h>

/* FI_MR_BASIC, FI_MR_SCALABLE and FI_LOCAL_MR, whose names draw warnings from newer headers. */
enum { OLD_BASIC = 1, OLD_SCALABLE = 2, OLD_LOCAL_BIT = 55 };

/* The remote rights that an exact request would get although it has not asked for them. */
static uint32_t unwanted_rights(const struct pd_ofi_domain *domain,
                                const struct pindown_request *req)
{
    const uint32_t rights = PINDOWN_REMOTE_READ | PINDOWN_REMOTE_WRITE;
    const bool export = (req->flags & PINDOWN_REQUEST_EXACT) && (req->access & rights);
    return export ? domain->traits.always & rights & ~req->access : 0;
}

static int pin(void *ctx, const struct pindown_request *req, void **handle)
{
    const struct pd_ofi_domain *const domain = ctx;
    if ((req->access & PD_OFI_WRITE_RIGHTS) == PINDOWN_REMOTE_ATOMIC)
        return pindown_fail(-EINVAL, "libfabric has one right for remote atomics and writes: "
                                     "ask for PINDOWN_REMOTE_WRITE");
    if (domain->provider_cache && (req->flags & PINDOWN_REQUEST_EXACT))
        return pindown_fail(-EPERM,
                            "the provider's own cache would keep the key alive, with full "
                            "rights: set %s",
                            domain->traits.cache_off);
    const uint32_t unwanted = unwanted_rights(domain, req);
    if (unwanted)
        return pindown_fail(-EPERM, "this provider lets a peer %s every region: ask for that too",
                            unwanted & PINDOWN_REMOTE_WRITE ? "write to" : "read");
    const struct pindown_memory *const memory = pindown_pin_memory(req);
    const bool of_gpu = memory->kind > PINDOWN_MEMORY_OTHER;
    if (of_gpu && domain->provider_cache)
        return pindown_fail(-EPERM,
                            "the provider's own cache can be stale on a GPU's memory: set %s",
                            domain->traits.cache_off);
    if (of_gpu && !(domain->traits.flags & PD_OFI_MAY_PIN) && !domain->hmem &&
        !(memory->flags & PINDOWN_MEMORY_MANAGED))
        return pindown_fail(
            -EOPNOTSUPP,
            "this provider would copy a GPU's memory with the CPU: open the domain with FI_HMEM");
    struct pd_ofi_region *region;
    const int error = pd_ofi_register(domain, req, &region);
    if (!error)
        *handle = region;
    return error;
}

static int unpin(void *ctx, void *handle)
{
    return pd_ofi_deregister(ctx, handle);
}

static int modern_mr_mode(const struct fi_info *info)
{
    const int mode = info->domain_attr->mr_mode;
    if (mode != OLD_BASIC && mode != OLD_SCALABLE)
        return mode;
    return (mode == OLD_BASIC ? FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY : 0) |
           (info->mode >> OLD_LOCAL_BIT & 1 ? FI_MR_LOCAL : 0);
}

static int examine(const struct fi_info *info, const struct pindown_libfabric_options *options,
                   struct pd_ofi_domain *domain)
{
    int error = pindown_read_struct("pindown_libfabric_options", options, sizeof domain->options,
                                    &domain->options);
    if (error)
        return error;
    if (domain->options.flags & ~(uint32_t)PINDOWN_LIBFABRIC_ALLOW_PROVIDER_CACHE)
        return pindown_fail(-E2BIG, "pindown_libfabric_options has unknown flags");
    domain->mr_mode = modern_mr_mode(info);
    domain->key_size = info->domain_attr->mr_key_size;
    domain->hmem = info->caps & FI_HMEM;
    domain->traits = pd_ofi_traits_of(info);
    if ((domain->mr_mode & FI_MR_ENDPOINT) && !domain->options.endpoint)
        return pindown_fail(-EINVAL, "this domain binds regions to an endpoint (FI_MR_ENDPOINT): "
                                     "name one in pindown_libfabric_options");
    error = pd_ofi_probe(domain);
    if (error || !domain->provider_cache)
        return error;
    if (!domain->monitored && !(domain->options.flags & PINDOWN_LIBFABRIC_ALLOW_PROVIDER_CACHE))
        return pindown_fail(-EBUSY,
                            "the provider's own cache is on and can be stale, or is full or "
                            "hidden, and does not show its monitor: call "
                            "pindown_libfabric_disable_cache() before opening a domain, "
                            "or set %s",
                            domain->traits.cache_off);
    domain->traits.always = PINDOWN_REMOTE_READ | PD_OFI_WRITE_RIGHTS;
    return 0;
}

static struct pindown_backend backend_of(const struct pd_ofi_domain *domain, bool thread_safe)
{
    /* A provider's cache would keep the pages pinned, and call our monitor, which a fork locks. */
    const bool frees_for_fork = thread_safe && !domain->provider_cache;
    const struct pd_ofi_traits *const traits = &domain->traits;
    return (struct pindown_backend){
        .size = sizeof(struct pindown_backend),
        .pin = pin,
        .unpin = unpin,
        .release = free,
        .flags = (thread_safe ? PINDOWN_BACKEND_ANY_THREAD : 0) |
                 (frees_for_fork ? PINDOWN_BACKEND_FORK_UNPINS : 0) |
                 (traits->flags & PD_OFI_MAY_PIN ? 0 : PINDOWN_BACKEND_ON_DEMAND) |
                 (domain->fork_marks ? PINDOWN_BACKEND_FORK_HOLES : 0),
        .implied_always = traits->always | traits->by_send | traits->by_write,
        .implied_by_local_write = traits->by_recv | traits->by_read,
        .implied_by_remote_write = PINDOWN_REMOTE_ATOMIC,
    };
}

static int make_domain(struct fid_domain *domain, const struct fi_info *info,
                       const struct pindown_libfabric_options *options,
                       struct pindown_backend *backend, void **ctx)
{
    if (!domain || !info)
        return pindown_fail(-EINVAL, "the domain or the info is NULL");
    if (!info->domain_attr || !info->fabric_attr)
        return pindown_fail(-EINVAL, "the info lacks its domain or fabric attributes");
    struct pd_ofi_domain *const state = *ctx = calloc(1, sizeof *state);
    if (!state)
        return pindown_fail(-ENOMEM, "no memory for a cache");
    state->domain = domain;
    const int error = examine(info, options, state);
    *backend = backend_of(state, info->domain_attr->threading == FI_THREAD_SAFE);
    return error;
}

static void add_to_cache(const struct pd_ofi_domain *domain, struct pd_ofi_domain *first,
                         struct pindown_options *options)
{
    first->of_cache.flags |= (domain->mr_mode & FI_MR_LOCAL ? PINDOWN_LIBFABRIC_NEEDS_DESC : 0) |
                             (domain->mr_mode & FI_MR_RAW ? PINDOWN_LIBFABRIC_RAW_KEYS : 0) |
                             (domain->provider_cache ? PINDOWN_LIBFABRIC_PROVIDER_CACHE : 0);
    const struct pd_ofi_traits *const traits = &domain->traits;
    first->of_cache.implied |= traits->always | traits->by_send | traits->by_write |
                               traits->by_recv | traits->by_read |
                               (traits->flags & PD_OFI_RECV_MAY_WRITE ? PD_OFI_WRITE_RIGHTS : 0);
    /*
     * A provider's cache under another monitor can hand out a stale region. Caching that here would
     * keep it in use.
     */
    if (domain->provider_cache && !domain->monitored)
        options->monitor = PINDOWN_MONITOR_DISABLED;
}

int pindown_libfabric_open_many(struct fid_domain *const *domains,
                                const struct fi_info *const *infos,
                                const struct pindown_libfabric_options *const *fabric_options,
                                size_t count, const struct pindown_options *options,
                                struct pindown_cache **cache)
{
    if (!domains || !infos || !cache)
        return pindown_fail(-EINVAL, "the domains, the infos or the output is NULL");
    if (count > PINDOWN_MAX_DOMAINS)
        return pindown_fail(-EINVAL, "a cache has at most %d domains", PINDOWN_MAX_DOMAINS);
    struct pindown_options own;
    int error = pindown_read_struct("pindown_options", options, sizeof own, &own);
    own.size = sizeof own;
    struct pindown_backend each[PINDOWN_MAX_DOMAINS];
    const struct pindown_backend *backends[PINDOWN_MAX_DOMAINS] = {0};
    void *states[PINDOWN_MAX_DOMAINS] = {0};
    for (size_t i = 0; i < count && !error; i++) {
        backends[i] = &each[i];
        error = make_domain(domains[i], infos[i], fabric_options ? fabric_options[i] : NULL,
                            &each[i], &states[i]);
        if (states[0] && states[i])
            add_to_cache(states[i], states[0], &own);
    }
    if (!error)
        error = pindown_open_many(backends, states, count, &own, cache);
    for (size_t i = 0; i < count && error; i++)
        free(states[i]);
    return error;
}

int pindown_libfabric_open(struct fid_domain *domain, const struct fi_info *info,
                           const struct pindown_libfabric_options *fabric_options,
                           const struct pindown_options *options, struct pindown_cache **cache)
{
    return pindown_libfabric_open_many(&domain, &info, &fabric_options, 1, options, cache);
}

int pindown_libfabric_describe(const struct pindown_cache *cache,
                               struct pindown_libfabric_info *info)
{
    const struct pd_ofi_domain *const domain = cache ? pindown_backend_ctx(cache, pin) : NULL;
    if (!domain)
        return pindown_fail(-EINVAL, "the cache is not from pindown_libfabric_open()");
    if (!pd_sized_write(&domain->of_cache, sizeof domain->of_cache, info))
        return pindown_fail(-EINVAL, "pindown_libfabric_info is NULL, or its size is not set");
    return 0;
}
