/* SPDX-License-Identifier: MIT */
#include "driver.h"

#include <pindown/pindown.h>

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdio.h>

struct pd_cuda_driver pd_cuda;
static char why_not[256];

/* cuda.h turns many names into those of later versions, so they are expanded first. */
#define QUOTED(name) #name
#define LOOK_UP(name) pd_cuda.name = (__typeof__(pd_cuda.name))dlsym(library, QUOTED(name));

static void load(void)
{
    void *const library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NODELETE);
    if (!library) {
        snprintf(why_not, sizeof why_not, "%s", dlerror());
        return;
    }
    PD_CUDA_CALLS(LOOK_UP)
    snprintf(why_not, sizeof why_not, "libcuda.so.1 has no cuPointerGetAttributes");
}

int pd_cuda_load(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return pd_cuda.cuPointerGetAttributes
               ? 0
               : pindown_fail(-ENODEV, "there is no NVIDIA driver: %s", why_not);
}

int pd_cuda_error(CUresult result, const char *call)
{
    if (result == CUDA_SUCCESS)
        return 0;
    const int error = result == CUDA_ERROR_OUT_OF_MEMORY   ? -ENOMEM
                      : result == CUDA_ERROR_NOT_SUPPORTED ? -EOPNOTSUPP
                                                           : -EINVAL;
    const char *name = NULL;
    if (PD_CU(cuGetErrorName, result, &name) != CUDA_SUCCESS)
        return pindown_fail(error, "%s: error %d", call, (int)result);
    return pindown_fail(error, "%s: %s", call, name);
}

static CUcontext current_on(CUdevice device)
{
    CUcontext current = NULL;
    CUdevice own;
    if (PD_CU(cuCtxGetCurrent, &current) || !current || PD_CU(cuCtxGetDevice, &own))
        return NULL;
    return own == device ? current : NULL;
}

static bool is_active(CUdevice device)
{
    unsigned flags;
    int active = 0;
    return PD_CU(cuDevicePrimaryCtxGetState, device, &flags, &active) == CUDA_SUCCESS && active;
}

int pd_cuda_next_in_use(int ordinal)
{
    int count = 0;
    if (PD_CU(cuDeviceGetCount, &count))
        return -1;
    for (CUdevice device; ordinal < count; ordinal++)
        if (!PD_CU(cuDeviceGet, &device, ordinal) && (current_on(device) || is_active(device)))
            return ordinal;
    return -1;
}

int pd_cuda_enter(int ordinal, CUcontext context, struct pd_cuda_scope *scope)
{
    *scope = (struct pd_cuda_scope){.context = context};
    int error = PD_CU_TRY(cuDeviceGet, &scope->device, ordinal);
    if (!error && !context && !(scope->context = current_on(scope->device))) {
        /* A context that this makes is kept, since making one takes a large part of a second. */
        scope->retained = is_active(scope->device);
        error = PD_CU_TRY(cuDevicePrimaryCtxRetain, &scope->context, scope->device);
    }
    if (!error && (error = PD_CU_TRY(cuCtxPushCurrent, scope->context)) && scope->retained)
        PD_CU(cuDevicePrimaryCtxRelease, scope->device);
    return error;
}

void pd_cuda_leave(const struct pd_cuda_scope *scope)
{
    CUcontext popped;
    PD_CU(cuCtxPopCurrent, &popped);
    if (scope->retained)
        PD_CU(cuDevicePrimaryCtxRelease, scope->device);
}
