/* SPDX-License-Identifier: MIT */
/* Wraps the calls of NVIDIA's driver that free GPU memory, which no memory call of libc shows. */
#include "gpu_driver.h"
#include "interpose.h"
#include "regions.h"
#include "session.h"

enum { NOT_INITIALIZED = 3 }; /* a CUresult */

/* The release has no length unless it is to be recorded. */
static struct pindown_release begin(uint32_t cause, uint64_t addr, size_t len)
{
    struct pindown_release release = {.addr = (void *)addr,
                                      .cause = cause,
                                      .flags = PINDOWN_RELEASE_HOOK | PINDOWN_RELEASE_BEFORE};
    if (session_enter() && regions_any_on_gpu())
        release.len = cause == CAUSE_GPU_UNMAP ? len : gpu_allocation_at(addr).len;
    if (release.len)
        regions_record_gpu_release(&release);
    return release;
}

static int finish(struct pindown_release *release, int result)
{
    release->flags = PINDOWN_RELEASE_HOOK | (result == 0 ? PINDOWN_RELEASE_CERTAIN : 0);
    if (release->len)
        regions_record_gpu_release(release);
    session_leave();
    return result;
}

#define FREES(name, cause, len, arguments, ...)                                                    \
    INTERPOSE(int, name, __VA_ARGS__)                                                              \
    {                                                                                              \
        if (!REAL(name))                                                                           \
            return NOT_INITIALIZED;                                                                \
        struct pindown_release release = begin(cause, addr, len);                                  \
        return finish(&release, REAL(name) arguments);                                             \
    }

FREES(cuMemFree_v2, CAUSE_GPU_FREE, 0, (addr), uint64_t addr)
FREES(cuMemFreeAsync, CAUSE_GPU_FREE_ASYNC, 0, (addr, stream), uint64_t addr, void *stream)
FREES(cuMemFreeAsync_ptsz, CAUSE_GPU_FREE_ASYNC, 0, (addr, stream), uint64_t addr, void *stream)
FREES(cuMemUnmap, CAUSE_GPU_UNMAP, len, (addr, len), uint64_t addr, size_t len)

/* The CUDA runtime and PyTorch take the driver's functions from these two, and not by name. */
static int wrap_result(void **function, int result);

INTERPOSE(int, cuGetProcAddress, const char *name, void **function, int version, uint64_t flags)
{
    if (!REAL(cuGetProcAddress))
        return NOT_INITIALIZED;
    return wrap_result(function, REAL(cuGetProcAddress)(name, function, version, flags));
}

INTERPOSE(int, cuGetProcAddress_v2, const char *name, void **function, int version, uint64_t flags,
          void *status)
{
    if (!REAL(cuGetProcAddress_v2))
        return NOT_INITIALIZED;
    return wrap_result(function, REAL(cuGetProcAddress_v2)(name, function, version, flags, status));
}

/* One name stands for several versions of a function, so only the address tells which it is. */
static int wrap_result(void **function, int result)
{
    struct interposed *const entries[] = {&entry_cuMemFree_v2,        &entry_cuMemFreeAsync,
                                          &entry_cuMemFreeAsync_ptsz, &entry_cuMemUnmap,
                                          &entry_cuGetProcAddress,    &entry_cuGetProcAddress_v2};
    for (size_t i = 0; result == 0 && i < sizeof entries / sizeof(struct interposed *); i++)
        if (*function && *function == interpose_real(entries[i]))
            *function = entries[i]->wrapper;
    return result;
}
