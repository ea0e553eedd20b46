/* SPDX-License-Identifier: MIT */
/* The stand-in's start, its GPUs and their contexts. */
#include "state.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct standin standin = {.capacity = 512 << 20};
struct modes mode;
struct CUctx_st contexts[STANDIN_GPUS] = {{.device = 0}, {.device = 1}};
pthread_mutex_t driver_lock = PTHREAD_MUTEX_INITIALIZER;

static _Thread_local CUcontext stack[8];
static _Thread_local size_t depth;

CUcontext current_context(void)
{
    return depth ? stack[depth - 1] : NULL;
}

void wait_for_kernel(void)
{
    while (standin.kernel_runs)
        usleep(100);
}

static bool is_listed(const char *name)
{
    const char *const list = getenv("CUDA_STANDIN");
    return list && strstr(list, name);
}

CUresult cuInit(unsigned flags)
{
    if (flags || is_listed("no_gpu"))
        return CUDA_ERROR_NO_DEVICE;
    if (standin.initialized)
        return CUDA_SUCCESS;
#define READ_MODE(name) mode.name = is_listed(#name);
    STANDIN_MODES(READ_MODE)
    reserve_addresses();
    standin.initialized = true;
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version)
{
    *version = CUDA_VERSION;
    return CUDA_SUCCESS;
}

/* As the driver's does, it gives the library's own functions, whatever is preloaded. */
CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *status)
{
    (void)version, (void)flags;
    *function = strcmp(name, "cuGetProcAddress") == 0 ? (void *)cuGetProcAddress
                : strcmp(name, "cuMemFree") == 0      ? (void *)cuMemFree
                                                      : NULL;
    if (status)
        *status = *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    return *function ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuGetErrorName(CUresult error, const char **name)
{
    *name = error == CUDA_ERROR_OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY"
            : error == CUDA_ERROR_NO_DEVICE   ? "CUDA_ERROR_NO_DEVICE"
                                              : NULL;
    return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGetCount(int *count)
{
    *count = STANDIN_GPUS;
    return standin.initialized ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    *device = ordinal;
    return ordinal >= 0 && ordinal < STANDIN_GPUS ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

/* The escape sequence shows whether the name is printed as text. */
CUresult cuDeviceGetName(char *name, int len, CUdevice device)
{
    strncpy(name, device ? "second stand-in" : "stand-in\033[2J", (size_t)len);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    *value = device < STANDIN_GPUS &&
             (attribute != CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED || !mode.no_export);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active)
{
    *flags = contexts[device].flags;
    *active = contexts[device].users > 0;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    *context = &contexts[device];
    contexts[device].users++;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxReset(CUdevice device)
{
    free_all_of(device);
    contexts[device].flags = 0;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device)
{
    return --contexts[device].users ? CUDA_SUCCESS : cuDevicePrimaryCtxReset(device);
}

CUresult cuCtxPushCurrent(CUcontext context)
{
    if (!context || !context->users || depth == sizeof stack / sizeof(CUcontext))
        return CUDA_ERROR_INVALID_CONTEXT;
    stack[depth++] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context)
{
    *context = current_context();
    depth -= depth > 0;
    return *context ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
    *context = current_context();
    return standin.initialized ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

CUresult cuCtxSynchronize(void)
{
    return current_context() ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuCtxGetDevice(CUdevice *device)
{
    *device = current_context() ? current_context()->device : -1;
    return cuCtxSynchronize();
}

CUresult cuCtxGetFlags(unsigned *flags)
{
    *flags = current_context() ? current_context()->flags | CU_CTX_MAP_HOST : 0;
    return cuCtxSynchronize();
}

CUresult cuCtxSetFlags(unsigned flags)
{
    if (mode.no_context_flag)
        return CUDA_ERROR_NOT_SUPPORTED;
    if (flags & CU_CTX_MAP_HOST)
        return CUDA_ERROR_INVALID_VALUE;
    wait_for_kernel();
    if (current_context())
        current_context()->flags = flags;
    return cuCtxSynchronize();
}

/* Nothing is asynchronous here, so a stream is only a context, and so is a pool. */
CUresult cuStreamCreate(CUstream *stream, unsigned flags)
{
    *stream = (CUstream)current_context();
    return flags <= CU_STREAM_NON_BLOCKING ? cuCtxSynchronize() : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuStreamSynchronize(CUstream stream)
{
    return stream ? CUDA_SUCCESS : cuCtxSynchronize();
}

CUresult cuStreamDestroy(CUstream stream)
{
    return cuStreamSynchronize(stream);
}

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *properties)
{
    *pool = (CUmemoryPool)&contexts[properties->location.id];
    return CUDA_SUCCESS;
}

CUresult cuMemPoolDestroy(CUmemoryPool pool)
{
    return pool ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t kept)
{
    (void)kept;
    return cuMemPoolDestroy(pool);
}
