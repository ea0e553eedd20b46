/* SPDX-License-Identifier: MIT */
#include "storage.h"
#include "../../common/maps.h"
#include "../../common/medium.h"
#include "gpu.h"
#include "wire.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libpmem.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

static int fail_errno(const char *what)
{
    return pindown_fail(-errno, "%s: %s", what, strerror(errno));
}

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

int pd_storage_open_memory(void *addr, size_t len, bool nic_writes, struct pd_storage *storage)
{
    const uintptr_t start = (uintptr_t)addr, lead = start % (uintptr_t)getpagesize();
    if (!addr || !len || !pd_in_bounds(start, len, UINTPTR_MAX))
        return pindown_fail(-EINVAL, "the range is NULL or empty, or wraps around");
    if (msync((char *)addr - lead, lead + len, MS_ASYNC) != 0 && errno == ENOMEM)
        return pindown_fail(-EFAULT, "part of the %zu bytes at %p is not mapped", len, addr);
    if (nic_writes && touches_stored_file(start, start + len))
        return pindown_fail(-EOPNOTSUPP,
                            "a NIC's writes to a mapped file would not be written back: "
                            "use pindown_region_expose_file()");
    *storage =
        (struct pd_storage){.addr = addr, .len = len, .fd = -1, .on_gpu = pd_is_gpu_buffer(addr)};
    return 0;
}

static int fit(uint64_t size, uint64_t offset, uint64_t *len)
{
    if (!pd_in_bounds(offset, *len, size))
        return pindown_fail(-ERANGE,
                            "%" PRIu64 " bytes at offset %" PRIu64 " pass the end of a "
                            "file of %" PRIu64 " bytes",
                            *len, offset, size);
    if (!*len)
        *len = size - offset;
    return *len ? 0 : pindown_fail(-EINVAL, "there is no byte to expose");
}

static int open_dax(int fd, const struct stat *status, uint64_t offset, uint64_t len,
                    unsigned access, struct pd_storage *storage)
{
    const uint64_t size = pd_medium_dax_size(status);
    const int error = fit(size, offset, &len);
    if (error)
        return error;
    /* The whole device is mapped, since that meets its alignment, whatever it is. */
    const int protection = PROT_READ | (access & PINDOWN_REMOTE_WRITE ? PROT_WRITE : 0);
    char *const mapping = mmap(NULL, size, protection, MAP_SHARED, fd, 0);
    if (mapping == MAP_FAILED)
        return fail_errno("cannot map the DAX device");
    *storage = (struct pd_storage){.addr = mapping + offset,
                                   .len = len,
                                   .fd = -1,
                                   .mapping = mapping,
                                   .mapping_len = size,
                                   .persistent = !pd_medium_is_volatile(fd, status)};
    return 0;
}

/*
 * The kernel reports a failed writeback once for each open file. With a mere duplicate of the
 * descriptor, the program's own sync could consume the error before we see it.
 */
static int reopen(int fd, int mode)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    const int fresh = open(path, mode | O_CLOEXEC);
    return fresh >= 0 ? fresh : fcntl(fd, F_DUPFD_CLOEXEC, 0);
}

int pd_storage_open_file(int fd, uint64_t offset, uint64_t len, unsigned access,
                         struct pd_storage *storage)
{
    struct stat status;
    const int flags = fcntl(fd, F_GETFL), mode = flags & O_ACCMODE;
    if (flags < 0 || fstat(fd, &status) != 0)
        return fail_errno("cannot examine the file");
    if ((flags & O_PATH) || (mode == O_WRONLY && (access & PINDOWN_REMOTE_READ)) ||
        (mode == O_RDONLY && (access & PINDOWN_REMOTE_WRITE)))
        return pindown_fail(-EBADF, "the file is not open for the access that peers would get");
    if (pd_medium_is_dax(&status))
        return open_dax(fd, &status, offset, len, access, storage);
    if (!S_ISREG(status.st_mode))
        return pindown_fail(-EINVAL, "the file is neither a regular file nor a DAX device");
    if (flags & (O_APPEND | O_DIRECT))
        return pindown_fail(-EBADF, "the file is open with O_APPEND or O_DIRECT");
    const int error = fit((uint64_t)status.st_size, offset, &len);
    if (error)
        return error;
    const int own = reopen(fd, mode);
    if (own < 0)
        return fail_errno("cannot duplicate the file descriptor");
    *storage = (struct pd_storage){.len = len,
                                   .fd = own,
                                   .file_offset = offset,
                                   .persistent = !pd_medium_is_volatile(fd, &status)};
    return 0;
}

void pd_storage_close(const struct pd_storage *storage)
{
    if (storage->mapping)
        munmap(storage->mapping, storage->mapping_len);
    if (storage->fd >= 0)
        close(storage->fd);
}

static int check_not_shrunk(const struct pd_storage *storage, uint64_t offset, uint64_t len)
{
    struct stat status;
    if (fstat(storage->fd, &status) != 0)
        return -errno;
    return pd_in_bounds(storage->file_offset + offset, len, (uint64_t)status.st_size) ? 0 : -ERANGE;
}

static int file_io(const struct pd_storage *storage, bool writing, uint64_t offset, char *buf,
                   size_t len)
{
    for (size_t done = 0; done < len;) {
        const off_t at = (off_t)(storage->file_offset + offset + done);
        const ssize_t moved = writing ? pwrite(storage->fd, buf + done, len - done, at)
                                      : pread(storage->fd, buf + done, len - done, at);
        if (moved == 0 || (moved < 0 && errno != EINTR))
            return moved ? -errno : -ERANGE;
        done += moved > 0 ? (size_t)moved : 0;
    }
    return 0;
}

static bool is_word(const void *addr, size_t len)
{
    return len == 8 && (uintptr_t)addr % 8 == 0;
}

int pd_storage_read(const struct pd_storage *storage, uint64_t offset, void *buf, size_t len)
{
    if (!storage->addr)
        return file_io(storage, false, offset, buf, len);
    const char *const from = storage->addr + offset;
    /* Acquire pairs with a commit through another endpoint, which must not be seen torn. */
    if (is_word(from, len))
        memcpy(buf, &(uint64_t){__atomic_load_n((const uint64_t *)from, __ATOMIC_ACQUIRE)}, len);
    else
        memcpy(buf, from, len);
    return 0;
}

int pd_storage_write(const struct pd_storage *storage, uint64_t offset, const void *buf, size_t len)
{
    if (storage->addr) {
        memcpy(storage->addr + offset, buf, len);
        return 0;
    }
    const int error = check_not_shrunk(storage, offset, len);
    return error ? error : file_io(storage, true, offset, (char *)buf, len);
}

int pd_storage_commit(const struct pd_storage *storage, uint64_t offset, uint64_t value)
{
    const uint64_t stored = htole64(value);
    if (storage->on_gpu)
        return -EFAULT;
    if (!storage->addr)
        return pd_storage_write(storage, offset, &stored, sizeof stored);
    /* Release pairs with the program's acquire load, which then sees the writes before. */
    __atomic_store_n((uint64_t *)(storage->addr + offset), stored, __ATOMIC_RELEASE);
    /*
     * The flush that follows may be only a read by the NIC, which leaves this store in the CPU's
     * cache.
     */
    if (storage->persistent)
        pmem_persist(storage->addr + offset, sizeof stored);
    return 0;
}

int pd_storage_persist(const struct pd_storage *storage, uint64_t offset, uint64_t len)
{
    if (storage->addr) {
        pmem_persist(storage->addr + offset, len);
        return 0;
    }
    return fdatasync(storage->fd) ? -errno : check_not_shrunk(storage, offset, len);
}
