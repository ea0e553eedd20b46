/* SPDX-License-Identifier: MIT */
/* The wrappers around libibverbs that shim.h describes. */
#include "shim.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

struct shim shim;

static int (*real_query)(struct ibv_context *, const struct ibv_query_device_ex_input *,
                         struct ibv_device_attr_ex *, size_t);

static int fault(enum shim_call call)
{
    return shim.fault ? shim.fault(call) : 0;
}

static bool fails_with_errno(enum shim_call call)
{
    const int error = fault(call);
    if (error && !shim.silent)
        errno = error;
    return error;
}

static int query(struct ibv_context *context, const struct ibv_query_device_ex_input *input,
                 struct ibv_device_attr_ex *attr, size_t size)
{
    int error = fault(SHIM_QUERY);
    if (!error)
        error = real_query(context, input, attr, size);
    if (error || size < sizeof *attr)
        return error;
    if (shim.max_mr_size)
        attr->orig_attr.max_mr_size = shim.max_mr_size;
    if (shim.max_mr)
        attr->orig_attr.max_mr = shim.max_mr;
    if (shim.paging != PAGING_REAL)
        attr->odp_caps.general_caps = shim.paging == PAGING_PRETENDED ? IBV_ODP_SUPPORT : 0;
    return 0;
}

void shim_attach(struct ibv_context *context)
{
    struct verbs_context *const table = verbs_get_ctx(context);
    real_query = table->query_device_ex;
    table->query_device_ex = query;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
                                unsigned access)
{
    shim.last_access = access;
    if (access & shim.refused_access) {
        errno = EOPNOTSUPP;
        return NULL;
    }
    if (fails_with_errno(SHIM_REGISTER))
        return NULL;
    if (shim.paging == PAGING_PRETENDED)
        access &= ~(unsigned)IBV_ACCESS_ON_DEMAND;
    struct ibv_mr *const mr = REAL(ibv_reg_mr_iova2)(pd, addr, length, iova, access);
    shim.registrations += mr != NULL;
    if (mr)
        shim.last_region = mr;
    if (mr && ++shim.regions > shim.most_regions)
        shim.most_regions = shim.regions;
    return mr;
}

struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova,
                                 int fd, int access)
{
    shim.dmabuf_tries++;
    if (!shim.maps_dmabuf)
        return REAL(ibv_reg_dmabuf_mr)(pd, offset, length, iova, fd, access);
    char *const pages = mmap(NULL, offset + length, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    return pages == MAP_FAILED
               ? NULL
               : ibv_reg_mr_iova2(pd, pages + offset, length, iova, (unsigned)access);
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
    int error = fault(SHIM_DEREGISTER);
    if (!error)
        error = REAL(ibv_dereg_mr)(mr);
    shim.regions -= !error;
    if (!error || !shim.minus_one)
        return error;
    errno = error;
    return -1;
}

enum ibv_fork_status ibv_is_fork_initialized(void)
{
    return shim.force_fork_status ? shim.fork_status : REAL(ibv_is_fork_initialized)();
}

/* The linker sends the backend's own calls here. */
__typeof__(calloc) __real_calloc, __wrap_calloc;
__typeof__(mmap) __real_mmap, __wrap_mmap;
__typeof__(madvise) __real_madvise, __wrap_madvise;

void *__wrap_calloc(size_t count, size_t size)
{
    return fails_with_errno(SHIM_CALLOC) ? NULL : __real_calloc(count, size);
}

void *__wrap_mmap(void *addr, size_t len, int prot, int flags, int fd, off_t offset)
{
    return fails_with_errno(SHIM_MMAP) ? MAP_FAILED
                                       : __real_mmap(addr, len, prot, flags, fd, offset);
}

int __wrap_madvise(void *addr, size_t len, int advice)
{
    return fails_with_errno(SHIM_MADVISE) ? -1 : __real_madvise(addr, len, advice);
}
