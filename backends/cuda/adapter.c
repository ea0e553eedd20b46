/* SPDX-License-Identifier: MIT */
/* The adapter for NVIDIA's memory. */
#include <pindown/cuda.h>

#include "self_test.h"
#include "setup.h"
#include "ucx.h"

#include <errno.h>
#include <pthread.h>

static int enter_for(const struct pindown_memory *memory, const void *addr,
                     struct pd_cuda_scope *scope)
{
    /* Mapped memory and pools belong to no context, and pinned memory to no GPU. */
    CUcontext own = NULL;
    PD_CU(cuPointerGetAttribute, &own, CU_POINTER_ATTRIBUTE_CONTEXT, (uintptr_t)addr);
    return pd_cuda_enter(memory->kind || own ? (int)memory->device : pd_cuda_next_in_use(0), own,
                         scope);
}

/* The self-test has seen no other, such as a graph's, whose pages change with no call to show. */
static bool is_from_cumemmap(void *addr)
{
    CUmemGenericAllocationHandle handle;
    if (PD_CU(cuMemRetainAllocationHandle, &handle, addr) != CUDA_SUCCESS) {
        pd_cuda_note_unknown();
        return false;
    }
    PD_CU(cuMemRelease, handle);
    return true;
}

static uint32_t flags_for(const struct pindown_memory *memory, enum pd_cuda_source source,
                          CUcontext context)
{
    if (memory->kind == PINDOWN_MEMORY_HOST)
        return source == PD_CUDA_PINNED && pd_cuda_set_up(context, source, false).proved &&
                       pd_cuda_has_allocated(memory->base)
                   ? PINDOWN_MEMORY_TRUSTED
                   : PINDOWN_MEMORY_CHECKED;
    /* Mapped memory refuses this, and needs the context's flag instead. */
    const unsigned on = 1;
    const bool synchronizes = PD_CU(cuPointerSetAttribute, &on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS,
                                    (uintptr_t)memory->base) == CUDA_SUCCESS;
    if (source == PD_CUDA_MANAGED)
        return PINDOWN_MEMORY_MANAGED | PINDOWN_MEMORY_UNPROVED;
    const struct pd_cuda_readiness ready = pd_cuda_set_up(context, source, !synchronizes);
    return ready.proved && ready.synchronizes &&
                   (source != PD_CUDA_MAPPED || is_from_cumemmap(memory->base))
               ? 0
               : PINDOWN_MEMORY_UNPROVED;
}

static int prepare(void *unused, const void *addr, struct pindown_memory *memory)
{
    (void)unused;
    struct pd_cuda_scope scope;
    enum pd_cuda_source source;
    int error = enter_for(memory, addr, &scope);
    if (!error) {
        error = pd_cuda_source_of(addr, &source);
        /* Some versions of nvidia-peermem end a registration when any part of it is freed. */
        if (!error)
            memory->flags |= PINDOWN_MEMORY_REVOCABLE | flags_for(memory, source, scope.context);
        pd_cuda_leave(&scope);
    }
    return memory->kind == PINDOWN_MEMORY_HOST ? 0 : error;
}

static int export_dmabuf(void *unused, const struct pindown_memory *memory, int *fd,
                         uint64_t *offset)
{
    (void)unused;
    struct pd_cuda_scope scope;
    int error = enter_for(memory, memory->base, &scope);
    if (error)
        return error;
    int supported = 0;
    PD_CU(cuDeviceGetAttribute, &supported, CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED, scope.device);
    error = supported
                ? PD_CU_TRY(cuMemGetHandleForAddressRange, fd, (uintptr_t)memory->base, memory->len,
                            CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0)
                : pindown_fail(-EOPNOTSUPP,
                               "GPU %u exports none, which takes NVIDIA's open kernel modules",
                               memory->device);
    pd_cuda_leave(&scope);
    *offset = 0;
    return error;
}

static void release(void *cache)
{
    pd_ucx_stop(cache);
    pd_cuda_await_setup();
}

static void add_fork_handlers(void)
{
    pthread_atfork(NULL, NULL, pd_cuda_after_fork);
    pthread_atfork(NULL, NULL, pd_cuda_setup_after_fork);
}

/* Now is the safest time, since the program's kernels may not have begun. */
static void set_up_contexts(void)
{
    struct pindown_memory memory = {0};
    pd_cuda_identify(NULL, &memory, &memory); /* which notes whether CUDA is running, for a fork */
    for (int ordinal = -1;
         pd_cuda_is_usable() && (ordinal = pd_cuda_next_in_use(ordinal + 1)) >= 0;) {
        struct pd_cuda_scope scope;
        if (pd_cuda_enter(ordinal, NULL, &scope) == 0) {
            pd_cuda_set_up(scope.context, PD_CUDA_MALLOC, true);
            pd_cuda_leave(&scope);
        }
    }
}

int pindown_cuda_attach(struct pindown_cache *cache)
{
    static const struct pindown_adapter adapter = {sizeof adapter, pd_cuda_identify, prepare,
                                                   export_dmabuf,  pd_cuda_describe, release,
                                                   pd_cuda_has_ids};
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    int error = pd_cuda_load();
    if (!error)
        error = pindown_adapter_add(cache, &adapter, cache);
    if (error)
        return error;
    pthread_once(&once, add_fork_handlers);
    pd_ucx_listen(cache);
    set_up_contexts();
    return 0;
}
