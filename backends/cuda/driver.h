/* SPDX-License-Identifier: MIT */
/* NVIDIA's driver, loaded at run time. */
#ifndef PD_CUDA_DRIVER_H
#define PD_CUDA_DRIVER_H

#include <cuda.h>
#include <stdbool.h>

/* clang-format off */
#define PD_CUDA_CALLS(X) \
    X(cuCtxGetCurrent) X(cuCtxGetDevice) X(cuCtxGetFlags) X(cuCtxPopCurrent) X(cuCtxPushCurrent) \
    X(cuCtxSetFlags) X(cuDeviceGet) X(cuDeviceGetAttribute) \
    X(cuDeviceGetCount) X(cuDeviceGetName) X(cuDevicePrimaryCtxGetState) \
    X(cuDevicePrimaryCtxRelease) X(cuDevicePrimaryCtxReset) X(cuDevicePrimaryCtxRetain) \
    X(cuDriverGetVersion) X(cuGetErrorName) X(cuInit) X(cuMemAddressFree) X(cuMemAddressReserve) \
    X(cuMemAlloc) X(cuMemAllocFromPoolAsync) X(cuMemAllocManaged) X(cuMemCreate) X(cuMemFree) \
    X(cuMemFreeAsync) X(cuMemFreeHost) X(cuMemGetAllocationGranularity) \
    X(cuMemGetHandleForAddressRange) X(cuMemHostAlloc) X(cuMemHostGetFlags) X(cuMemHostRegister) \
    X(cuMemHostUnregister) X(cuMemMap) X(cuMemPoolCreate) X(cuMemPoolDestroy) X(cuMemPoolTrimTo) \
    X(cuMemRelease) X(cuMemRetainAllocationHandle) X(cuMemSetAccess) X(cuMemUnmap) \
    X(cuMemcpyDtoH) X(cuMemcpyHtoD) X(cuPointerGetAttribute) X(cuPointerGetAttributes) \
    X(cuPointerSetAttribute) X(cuStreamCreate) X(cuStreamDestroy) X(cuStreamSynchronize) \
    X(cuThreadExchangeStreamCaptureMode)
/* clang-format on */

/* A call that an older driver lacks is NULL. */
#define PD_CUDA_MEMBER(name) __typeof__(name) *name; /* NOLINT(bugprone-macro-parentheses) */
extern struct pd_cuda_driver {
    PD_CUDA_CALLS(PD_CUDA_MEMBER)
} pd_cuda;

/* Makes a call, and gives its CUresult. */
#define PD_CU(name, ...) (pd_cuda.name ? pd_cuda.name(__VA_ARGS__) : CUDA_ERROR_NOT_SUPPORTED)
/* The same, but it gives 0 or a negative errno, with a message. */
#define PD_CU_TRY(name, ...) pd_cuda_error(PD_CU(name, __VA_ARGS__), #name)

/* -ENODEV if there is no driver. It never initializes CUDA, which a forked child could not use. */
int pd_cuda_load(void);
int pd_cuda_error(CUresult result, const char *call);

/* The time for which a context is current on this thread. */
struct pd_cuda_scope {
    CUcontext context;
    CUdevice device;
    bool retained;
};

/* Enters the given context, or if that is NULL, the thread's own on this GPU or the primary one. */
int pd_cuda_enter(int ordinal, CUcontext context, struct pd_cuda_scope *scope);
void pd_cuda_leave(const struct pd_cuda_scope *scope);
/* The first GPU from this one on that has a context which pd_cuda_enter() can use as it is, or -1.
 */
int pd_cuda_next_in_use(int ordinal);

#endif
