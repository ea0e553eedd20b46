/* SPDX-License-Identifier: MIT */
/* Decides whether a range of the program's memory can be a region. */
#include "../../common/maps.h"
#include "../../common/medium.h"
#include "gpu.h"
#include "storage.h"
#include "wire.h"

#include <sys/mman.h>

struct search {
    uintptr_t start, end;
    bool found; /* a shared mapping of a stored file, within the range */
};

static bool find_stored_file(void *ctx, const struct pd_maps_line *line)
{
    struct search *const search = ctx;
    if (line->start >= search->end || line->end <= search->start || !line->shared)
        return true;
    struct stat status;
    struct statfs fs;
    search->found = line->name[0] == '/' && stat(line->name, &status) == 0 &&
                    S_ISREG(status.st_mode) && statfs(line->name, &fs) == 0 &&
                    !pd_file_system_is_volatile(&fs);
    return !search->found;
}

static bool touches_stored_file(uintptr_t start, uintptr_t end)
{
    char path[PATH_MAX + 1]; /* A path that is cut stays too long to name some other file. */
    struct search search = {.start = start, .end = end};
    pd_maps_read((struct pd_maps_parser){.name = path, .name_size = sizeof path}, find_stored_file,
                 &search);
    return search.found;
}

int pd_storage_open_memory(void *addr, size_t len, unsigned access, bool by_nic,
                           struct pd_storage *storage)
{
    const uintptr_t start = (uintptr_t)addr, lead = start % (uintptr_t)getpagesize();
    if (!addr || !len || !pd_in_bounds(start, len, UINTPTR_MAX))
        return pindown_fail(-EINVAL, "the range is NULL or empty, or wraps around");
    if (msync((char *)addr - lead, lead + len, MS_ASYNC) != 0 && errno == ENOMEM)
        return pindown_fail(-EFAULT, "part of the %zu bytes at %p is not mapped", len, addr);
    if (by_nic && (access & PINDOWN_REMOTE_WRITE) && touches_stored_file(start, start + len))
        return pindown_fail(-EOPNOTSUPP,
                            "a NIC's writes to a mapped file would not be written back: "
                            "use pindown_region_expose_file()");
    *storage =
        (struct pd_storage){.addr = addr, .len = len, .fd = -1, .on_gpu = pd_is_gpu_buffer(addr)};
    return 0;
}
