/* SPDX-License-Identifier: MIT */
/*
 * Serves a program's verbs registrations from pindown's cache. A cached region is shared and may be
 * larger than was asked for, so the program gets a proxy: a struct ibv_mr of its own, with its own
 * address and length, and the region's keys.
 */
#include "../../../common/gpu_direct.h"
#include "access.h"
#include "claims.h"
#include "domains.h"
#include "interpose.h"
#include "setup.h"

#include <stdlib.h>
#include <string.h>

/*
 * In libibverbs, a type and the access bits follow every struct ibv_mr, and its drivers read them.
 * No access has the top bit, so this value there tells a proxy from a real region.
 */
#define PROXY_TAG 0xd1d00000U

struct proxy {
    struct ibv_mr mr;
    uint32_t type, tag;
    unsigned access;
    struct pindown_ref *ref;      /* NULL after ibv_rereg_mr() to something that cannot be cached */
    struct ibv_mr *own;           /* the real region in that case */
    const struct ibv_mr *claimed; /* the reference's region, if it is this proxy's alone */
};

/* The cache's own calls come through the wrappers too, and so do libibverbs' own. */
static _Thread_local struct {
    unsigned depth;
    bool registered; /* a real registration was made */
} this_thread __attribute__((tls_model("initial-exec")));

struct request {
    struct ibv_pd *pd;
    void *addr;
    size_t length;
    uint64_t iova;
    unsigned access;
};

typedef struct ibv_mr *register_fn(const struct request *request);
static register_fn by_address, by_iova, by_iova2;

static struct proxy *proxy_of(struct ibv_mr *mr)
{
    uint32_t tag;
    memcpy(&tag, (const char *)mr + offsetof(struct proxy, tag), sizeof tag);
    return tag == PROXY_TAG ? (struct proxy *)mr : NULL;
}

static unsigned rights_of(unsigned access)
{
    return (access & IBV_ACCESS_LOCAL_WRITE ? PINDOWN_LOCAL_WRITE : 0) |
           (access & IBV_ACCESS_REMOTE_READ ? PINDOWN_REMOTE_READ : 0) |
           (access & IBV_ACCESS_REMOTE_WRITE ? PINDOWN_REMOTE_WRITE : 0) |
           (access & IBV_ACCESS_REMOTE_ATOMIC ? PINDOWN_REMOTE_ATOMIC : 0);
}

/* NULL if the cache does not serve the request. libibverbs then gives its own answer. */
static struct pindown_ref *get(const struct request *request)
{
    const struct setup *const setup = setup_get();
    const enum cache_mode needed = cache_mode_for(request->access);
    if (!needed || needed > setup->mode || request->iova != (uintptr_t)request->addr)
        return NULL;
    struct pindown_cache *const cache =
        domains_cache(request->pd, request->access & IBV_ACCESS_RELAXED_ORDERING);
    struct pindown_ref *ref;
    this_thread.registered = false;
    if (!cache ||
        pindown_get(cache, request->addr, request->length, rights_of(request->access), &ref) != 0)
        return NULL;
    if (claims_are_needed(request->pd->context) && !claims_take(ref->handle)) {
        pindown_put(ref);
        return NULL;
    }
    if (setup->tracer)
        setup->tracer->served(!this_thread.registered);
    return ref;
}

static void put(struct pindown_ref *ref, const struct ibv_mr *claimed)
{
    if (claimed)
        claims_give_back(claimed);
    pindown_put(ref);
}

static const struct ibv_mr *claim_of(const struct request *request, const struct pindown_ref *ref)
{
    return ref && claims_are_needed(request->pd->context) ? ref->handle : NULL;
}

static void fill(struct proxy *proxy, const struct request *request, struct pindown_ref *ref,
                 struct ibv_mr *own)
{
    const struct ibv_mr *const real = ref ? ref->handle : own;
    *proxy =
        (struct proxy){*real, .tag = PROXY_TAG, request->access, ref, own, claim_of(request, ref)};
    proxy->mr.addr = request->addr;
    proxy->mr.length = request->length;
}

/* Idle regions must not be the reason why a registration fails. */
static bool made_room(void)
{
    const int error = errno;
    const bool freed = pd_may_mean_full(-error) && domains_trim();
    errno = error;
    return freed;
}

static struct ibv_mr *register_uncached(register_fn *real, const struct request *request)
{
    struct ibv_mr *const mr = real(request);
    return mr || !made_room() ? mr : real(request);
}

static inline struct ibv_mr *register_region(register_fn *real, const struct request *request)
{
    if (this_thread.depth) {
        this_thread.registered = true;
        return real(request);
    }
    this_thread.depth++;
    struct pindown_ref *const ref = get(request);
    struct proxy *const proxy = ref ? malloc(sizeof *proxy) : NULL;
    if (proxy)
        fill(proxy, request, ref, NULL);
    else
        put(ref, claim_of(request, ref));
    struct ibv_mr *const mr = proxy ? &proxy->mr : register_uncached(real, request);
    this_thread.depth--;
    return mr;
}

static void *missing(void)
{
    errno = ENOSYS;
    return NULL;
}

INTERPOSE(struct ibv_mr *, ibv_reg_mr, struct ibv_pd *pd, void *addr, size_t length, int access)
{
    return register_region(by_address,
                           &(struct request){pd, addr, length, (uintptr_t)addr, (unsigned)access});
}

INTERPOSE(struct ibv_mr *, ibv_reg_mr_iova, struct ibv_pd *pd, void *addr, size_t length,
          uint64_t iova, int access)
{
    return register_region(by_iova, &(struct request){pd, addr, length, iova, (unsigned)access});
}

INTERPOSE(struct ibv_mr *, ibv_reg_mr_iova2, struct ibv_pd *pd, void *addr, size_t length,
          uint64_t iova, unsigned access)
{
    return register_region(by_iova2, &(struct request){pd, addr, length, iova, access});
}

static struct ibv_mr *by_address(const struct request *r)
{
    return REAL(ibv_reg_mr) ? REAL(ibv_reg_mr)(r->pd, r->addr, r->length, (int)r->access)
                            : missing();
}

static struct ibv_mr *by_iova(const struct request *r)
{
    return REAL(ibv_reg_mr_iova)
               ? REAL(ibv_reg_mr_iova)(r->pd, r->addr, r->length, r->iova, (int)r->access)
               : missing();
}

static struct ibv_mr *by_iova2(const struct request *r)
{
    return REAL(ibv_reg_mr_iova2)
               ? REAL(ibv_reg_mr_iova2)(r->pd, r->addr, r->length, r->iova, r->access)
               : missing();
}

static int deregister(struct ibv_mr *mr);

static int release(const struct proxy *proxy)
{
    put(proxy->ref, proxy->claimed);
    return proxy->own ? deregister(proxy->own) : 0;
}

INTERPOSE(int, ibv_dereg_mr, struct ibv_mr *mr)
{
    struct proxy *const proxy = proxy_of(mr);
    if (!proxy)
        return deregister(mr);
    /* mlx5 deregisters a region of its own inside ibv_dealloc_pd(), which needs it really gone. */
    if (this_thread.depth)
        pindown_ref_invalidate(proxy->ref);
    const int error = release(proxy);
    if (error)
        return error;
    *(volatile uint32_t *)&proxy->tag = 0; /* malloc may give the block to libibverbs next */
    free(proxy);
    return 0;
}

static int deregister(struct ibv_mr *mr)
{
    return REAL(ibv_dereg_mr) ? REAL(ibv_dereg_mr)(mr) : ENOSYS;
}

/* A shared region cannot be changed, so the proxy gets another. On failure it keeps the old one. */
static int reregister(struct proxy *proxy, const struct request *request)
{
    struct pindown_ref *const ref = get(request);
    struct ibv_mr *const own = ref ? NULL : register_uncached(by_iova2, request);
    if (!ref && !own)
        return IBV_REREG_MR_ERR_INPUT;
    /* The program may be taking a right away from a peer, so the old key must not stay cached. */
    if (proxy->access & ~request->access && cache_mode_for(proxy->access) == CACHE_REMOTE)
        pindown_ref_invalidate(proxy->ref);
    put(proxy->ref, proxy->claimed);
    fill(proxy, request, ref, own);
    return 0;
}

INTERPOSE(int, ibv_rereg_mr, struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *addr,
          size_t length, int access)
{
    struct proxy *const proxy = proxy_of(mr);
    if (!proxy || proxy->own) {
        struct ibv_mr *const real = proxy ? proxy->own : mr;
        const int result = REAL(ibv_rereg_mr)(real, flags, pd, addr, length, access);
        *mr = *real;
        return result;
    }
    const bool moves = flags & IBV_REREG_MR_CHANGE_TRANSLATION;
    const bool sets_access = flags & IBV_REREG_MR_CHANGE_ACCESS;
    if (flags & ~IBV_REREG_MR_FLAGS_SUPPORTED || (moves && (!addr || !length)) ||
        (access && !sets_access)) {
        errno = EINVAL;
        return IBV_REREG_MR_ERR_INPUT;
    }
    void *const start = moves ? addr : mr->addr;
    const struct request request = {flags & IBV_REREG_MR_CHANGE_PD ? pd : mr->pd, start,
                                    moves ? length : mr->length, (uintptr_t)start,
                                    sets_access ? (unsigned)access : proxy->access};
    this_thread.depth++;
    const int result = reregister(proxy, &request);
    this_thread.depth--;
    return result;
}

static int end_nested(void *object, int (*end)(void *object))
{
    const int result = this_thread.depth++ ? end(object) : domains_end(object, end);
    this_thread.depth--;
    return result;
}

static int deallocate(void *pd);
static int unimport(void *pd);
static int close_device(void *context);

INTERPOSE(int, ibv_dealloc_pd, struct ibv_pd *pd)
{
    return end_nested(pd, deallocate);
}

INTERPOSE(void, ibv_unimport_pd, struct ibv_pd *pd)
{
    end_nested(pd, unimport);
}

INTERPOSE(int, ibv_close_device, struct ibv_context *context)
{
    return end_nested(context, close_device);
}

static int deallocate(void *pd)
{
    return REAL(ibv_dealloc_pd)(pd);
}

static int unimport(void *pd)
{
    REAL(ibv_unimport_pd)(pd);
    return 0;
}

static int close_device(void *context)
{
    return REAL(ibv_close_device)(context);
}

/*
 * With fork marks on, an idle region would leave a hole in a child, so none is cached. UCX always
 * asks for them. A newer libibverbs also declines where the kernel copies pinned pages at a fork.
 */
INTERPOSE(int, ibv_fork_init, void)
{
    static struct interposed entry = {.name = "ibv_is_fork_initialized"};
    __typeof__(&ibv_is_fork_initialized) const status = interpose_real(&entry);
    if (setup_get()->mode && status && status() == IBV_FORK_UNNEEDED)
        return 0;
    return REAL(ibv_fork_init) ? REAL(ibv_fork_init)() : ENOSYS;
}
