/* SPDX-License-Identifier: MIT */
#include "os/memory.h"

#include <sys/mman.h>
#include <sys/resource.h>

#include "os/error.h"
#include "os/syscall.h"

#define ZONE_STEP ((size_t)1 << 20)
enum { ZONE_SHARE = 32 };

_Atomic uintptr_t pd_page_mask_;

void pd_unmap(void *memory, size_t size)
{
    pd_syscall_sure(SYS_munmap, memory, size);
}

/* After mlockall(MCL_FUTURE) a new mapping counts as locked. An unlocked one can grow freely. */
static long reserve_by_growing(void *at, size_t size, int flags, int fd)
{
    const long seed = pd_syscall(SYS_mmap, 0, 1, PROT_NONE, flags, fd);
    if (pd_failed(seed))
        return seed;
    pd_syscall(SYS_munlock, seed, 1);
    const long base =
        pd_syscall(SYS_mremap, seed, 1, size, MREMAP_MAYMOVE | (at ? MREMAP_FIXED : 0), at);
    if (pd_failed(base))
        pd_unmap((void *)seed, 1);
    return base;
}

/* at is NULL for any address, and fd is -1 for private memory. */
static long reserve_at(void *at, size_t size, int flags, int fd)
{
    flags |= MAP_NORESERVE | (fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED);
    const long base = pd_syscall(SYS_mmap, at, size, PROT_NONE, flags | (at ? MAP_FIXED : 0), fd);
    if (base == -EAGAIN)
        return reserve_by_growing(at, size, flags, fd);
    if (!pd_failed(base))
        pd_syscall(SYS_munlock, base, size);
    return base;
}

long pd_reserve(size_t size, int flags)
{
    return reserve_at(NULL, size, flags, -1);
}

static int reserve(size_t size, size_t kept, char **memory)
{
    atomic_store(&pd_page_mask_, (uintptr_t)sysconf(_SC_PAGESIZE) - 1);
    const long base = pd_reserve(size, 0);
    if (pd_failed(base))
        return pindown_fail(-ENOMEM, "cannot reserve %zu bytes of address space: %s", size,
                            pd_strerror(base));
    /* With huge pages, sparse tables would become resident as a whole. */
    pd_syscall(SYS_madvise, base, size, MADV_NOHUGEPAGE);
    const long result = pd_syscall(SYS_madvise, base + (long)kept, size - kept, MADV_WIPEONFORK);
    if (result < 0) {
        pd_unmap((void *)base, size);
        return pindown_fail(result == -EINVAL ? -ENOSYS : -ENOMEM,
                            "MADV_WIPEONFORK (Linux 4.14 and later) failed: %s",
                            pd_strerror(result));
    }
    *memory = (char *)base;
    return 0;
}

int pd_wiped_map(size_t size, size_t kept, void **memory)
{
    char *base = NULL;
    const int error = reserve(size, kept, &base);
    if (error)
        return error;
    const long result = pd_syscall(SYS_mprotect, base, size, PROT_READ | PROT_WRITE);
    if (result < 0) {
        pd_unmap(base, size);
        return pindown_fail(-ENOMEM, "cannot map %zu bytes: %s", size, pd_strerror(result));
    }
    *memory = base;
    return 0;
}

int pd_wiped_once(void *_Atomic *slot, size_t size)
{
    if (atomic_load(slot))
        return 0;
    void *memory = NULL, *none = NULL;
    const int error = pd_wiped_map(size, 0, &memory);
    if (!error && !atomic_compare_exchange_strong(slot, &none, memory))
        pd_unmap(memory, size);
    return error;
}

size_t pd_address_space_share(unsigned parts)
{
    struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
    getrlimit(RLIMIT_AS, &limit);
    return limit.rlim_cur / parts;
}

int pd_zone_reserve(struct pd_zone *zone, size_t size)
{
    if (atomic_load(&zone->base))
        return 0;
    const size_t most = pd_address_space_share(ZONE_SHARE);
    if (size > most)
        size = pd_round_out(0, most, ZONE_STEP - 1).end;
    char *base = NULL;
    int error;
    while ((error = reserve(size, 0, &base)) == -ENOMEM && size >= 16 * ZONE_STEP)
        size = pd_round_out(0, size / 8, ZONE_STEP - 1).end;
    if (error)
        return error;
    zone->size = size;
    atomic_store(&zone->base, base);
    return 0;
}

bool pd_zone_remap(const struct pd_zone *zone, int fd)
{
    char *const base = atomic_load(&zone->base);
    if (pd_failed(reserve_at(base, zone->size, 0, fd)))
        return false;
    pd_syscall(SYS_madvise, base, zone->size, MADV_NOHUGEPAGE);
    /* A core dump would allocate all of a file's pages, in order to write them. */
    return pd_syscall(SYS_madvise, base, zone->size, fd < 0 ? MADV_WIPEONFORK : MADV_DONTDUMP) ==
               0 &&
           pd_syscall(SYS_mprotect, base, atomic_load(&zone->usable), PROT_READ | PROT_WRITE) == 0;
}

void *pd_zone_take(struct pd_zone *zone, size_t size)
{
    char *const base = atomic_load(&zone->base);
    size_t used = atomic_load(&zone->used);
    do {
        if (size > zone->size - used)
            return NULL;
        if (used + size > atomic_load(&zone->usable)) {
            const size_t usable = pd_round_out(0, used + size, ZONE_STEP - 1).end;
            if (pd_syscall(SYS_mprotect, base, usable, PROT_READ | PROT_WRITE) < 0)
                return NULL;
            /* A racing store of a lower value only repeats the call. */
            atomic_store(&zone->usable, usable);
        }
    } while (!atomic_compare_exchange_weak(&zone->used, &used, used + size));
    return base + used;
}
