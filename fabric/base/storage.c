/* SPDX-License-Identifier: MIT */
/* Reads, writes and syncs storage. pindown serve is built with this file too. */
#include "storage.h"
#include "../../common/medium.h"
#include "wire.h"

#include <pindown/pindown.h>

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <libpmem.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

int pd_storage_fail(int error, const char *what)
{
    return pindown_fail(error, "%s: %s", what, strerror(-error));
}

int pd_storage_examine(int fd, struct pd_storage *storage)
{
    struct stat status;
    if (fstat(fd, &status) != 0)
        return pd_storage_fail(-errno, "cannot examine the file");
    const enum pd_storage_kind kind = S_ISREG(status.st_mode)     ? PD_STORAGE_FILE
                                      : S_ISBLK(status.st_mode)   ? PD_STORAGE_BLOCK_DEVICE
                                      : pd_medium_is_dax(&status) ? PD_STORAGE_DAX
                                                                  : PD_STORAGE_OTHER;
    *storage = (struct pd_storage){
        .kind = kind,
        .len = kind == PD_STORAGE_DAX ? pd_medium_dax_size(&status) : (uint64_t)status.st_size,
        .fd = fd,
        .persistent = kind != PD_STORAGE_OTHER && !pd_medium_is_volatile(fd, &status)};
    return 0;
}

int pd_storage_map(struct pd_storage *storage, bool writable)
{
    if (!storage->len)
        return pindown_fail(-ENODEV, "the DAX device is empty, or sysfs does not give its size");
    /* The whole device is mapped, since that meets its alignment, whatever it is. */
    const int protection = PROT_READ | (writable ? PROT_WRITE : 0);
    char *const mapping = mmap(NULL, storage->len, protection, MAP_SHARED, storage->fd, 0);
    if (mapping == MAP_FAILED)
        return pd_storage_fail(-errno, "cannot map the DAX device");
    storage->mapping = storage->addr = mapping;
    storage->mapping_len = storage->len;
    return 0;
}

void pd_storage_unmap(const struct pd_storage *storage)
{
    if (storage->mapping)
        munmap(storage->mapping, storage->mapping_len);
}

int64_t pd_storage_size(const struct pd_storage *storage)
{
    if (storage->mapping)
        return (int64_t)storage->mapping_len;
    if (storage->kind == PD_STORAGE_BLOCK_DEVICE) {
        const off_t end = lseek(storage->fd, 0, SEEK_END);
        return end < 0 ? -errno : end;
    }
    /* A seek could move the position of a file that the program uses too. */
    struct stat status;
    return fstat(storage->fd, &status) ? -errno : status.st_size;
}

int pd_storage_check_range(const struct pd_storage *storage, uint64_t offset, uint64_t len)
{
    const int64_t size = pd_storage_size(storage);
    if (size < 0)
        return (int)size;
    return pd_in_bounds(storage->file_offset + offset, len, (uint64_t)size) ? 0 : -ERANGE;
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

/* The kernel would answer such a write with SIGXFSZ, so that a peer could end the process. */
static bool passes_size_limit(const struct pd_storage *storage, uint64_t offset, size_t len)
{
    struct rlimit limit;
    return storage->kind == PD_STORAGE_FILE && len && getrlimit(RLIMIT_FSIZE, &limit) == 0 &&
           storage->file_offset + offset + len > limit.rlim_cur;
}

int pd_storage_write(const struct pd_storage *storage, uint64_t offset, const void *buf, size_t len)
{
    if (storage->addr) {
        memcpy(storage->addr + offset, buf, len);
        return 0;
    }
    if (passes_size_limit(storage, offset, len))
        return -EFBIG;
    /* pwrite() would silently extend a file that has shrunk. */
    const int error = pd_storage_check_range(storage, offset, len);
    return error ? error : file_io(storage, true, offset, (char *)buf, len);
}

int pd_storage_write_through(const struct pd_storage *storage, uint64_t offset, const void *buf,
                             size_t len)
{
    if (storage->addr) {
        pmem_memcpy_persist(storage->addr + offset, buf, len);
        return 0;
    }
    const int error = pd_storage_write(storage, offset, buf, len);
    /* An error of the writeback is left for the sync to report. */
    if (!error)
        sync_file_range(storage->fd, (off_t)(storage->file_offset + offset), (off_t)len,
                        SYNC_FILE_RANGE_WRITE);
    return error;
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
    return fdatasync(storage->fd) ? -errno : pd_storage_check_range(storage, offset, len);
}
