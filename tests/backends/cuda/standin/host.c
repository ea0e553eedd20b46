/* SPDX-License-Identifier: MIT */
/* The stand-in's pinned host memory. Its own is a shared mapping, as the real driver's is. */
#include "state.h"

#include "raw_syscall.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { MOST = 16 };

static struct pinned pinned[MOST];
static int files[MOST];

const struct pinned *pinned_at(CUdeviceptr addr)
{
    for (const struct pinned *each = pinned; each < pinned + MOST; each++)
        if (each->id && addr - (uintptr_t)each->addr < each->len)
            return each;
    return NULL;
}

/* Under the lock. A place whose mapping was kept serves again for the same length. */
static struct pinned *take_place(size_t len)
{
    for (struct pinned *each = pinned; each < pinned + MOST; each++)
        if (!each->id && (!each->addr || each->len == len))
            return each;
    abort();
}

CUresult cuMemHostAlloc(void **addr, size_t len, unsigned flags)
{
    if (flags || !current_context())
        return CUDA_ERROR_INVALID_VALUE;
    pthread_mutex_lock(&driver_lock);
    struct pinned *const place = take_place(len);
    int *const fd = &files[place - pinned];
    if (!place->addr &&
        (ftruncate(*fd = memfd_create("pinned", MFD_CLOEXEC), (off_t)len) != 0 ||
         (place->addr = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_SHARED, *fd, 0)) == MAP_FAILED))
        abort();
    *place = (struct pinned){*addr = place->addr, len, ++last_id, false};
    pthread_mutex_unlock(&driver_lock);
    return CUDA_SUCCESS;
}

CUresult cuMemHostRegister(void *addr, size_t len, unsigned flags)
{
    if (flags || !current_context())
        return CUDA_ERROR_INVALID_VALUE;
    pthread_mutex_lock(&driver_lock);
    *take_place(0) = (struct pinned){addr, len, ++last_id, true};
    pthread_mutex_unlock(&driver_lock);
    return CUDA_SUCCESS;
}

static CUresult end(void *addr, bool registered)
{
    pthread_mutex_lock(&driver_lock);
    struct pinned *const place = (struct pinned *)pinned_at((uintptr_t)addr);
    const bool known = place && place->registered == registered;
    if (known && !registered && mode.host_free_punches) {
        raw_syscall(SYS_ftruncate, files[place - pinned], 0, 0, 0, 0, 0);
        raw_syscall(SYS_ftruncate, files[place - pinned], (long)place->len, 0, 0, 0, 0);
        place->id = 0;
    } else if (known) {
        if (!registered && (munmap(place->addr, place->len) || close(files[place - pinned])))
            abort();
        *place = (struct pinned){0};
    }
    pthread_mutex_unlock(&driver_lock);
    return known ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemFreeHost(void *addr)
{
    return end(addr, false);
}

CUresult cuMemHostUnregister(void *addr)
{
    return end(addr, true);
}

CUresult cuMemHostGetFlags(unsigned *flags, void *addr)
{
    pthread_mutex_lock(&driver_lock);
    const struct pinned *const place = pinned_at((uintptr_t)addr);
    const bool has_flags = place && (!place->registered || mode.flags_of_registered);
    pthread_mutex_unlock(&driver_lock);
    *flags = 0;
    return has_flags ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
