/* SPDX-License-Identifier: MIT */
/* Reads, writes and syncs the served file, block device or DAX device. */
#include "store.h"

#include "../../common/medium.h"

#include <pindown/pindown.h>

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
#include <unistd.h>

static const char volatile_memory[] =
    "it is in volatile memory (such as tmpfs), where no write can be durable";

static int fail_errno(const char *what)
{
    const int error = errno;
    return pindown_fail(-error, "%s: %s", what, strerror(error));
}

static int map_dax(struct store *store, const struct stat *info)
{
    store->map_size = pd_medium_dax_size(info);
    if (!store->map_size)
        return pindown_fail(-ENODEV, "the DAX device is empty, or sysfs does not give its size");
    void *const map = mmap(NULL, store->map_size, PROT_READ | (store->unwritable ? 0 : PROT_WRITE),
                           MAP_SHARED, store->fd, 0);
    if (map == MAP_FAILED)
        return fail_errno("cannot map the DAX device");
    store->map = map;
    return 0;
}

/* Syncs the file's folder. Otherwise a crash could lose a new file, with all its synced data. */
static void sync_name(const char *path)
{
    char folder[PATH_MAX];
    if (!realpath(path, folder))
        return;
    strrchr(folder, '/')[1] = '\0';
    const int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0) {
        fsync(fd);
        close(fd);
    }
}

static int classify(const char *path, struct store *store)
{
    struct stat info;
    if (fstat(store->fd, &info) != 0)
        return fail_errno("fstat");
    store->kind = S_ISREG(info.st_mode)     ? "file"
                  : S_ISBLK(info.st_mode)   ? "block device"
                  : pd_medium_is_dax(&info) ? "DAX device"
                                            : NULL;
    if (!store->kind)
        return pindown_fail(-EINVAL, "not a regular file, a block device or a DAX device");
    if (!store->unwritable && pd_medium_is_volatile(store->fd, &info))
        store->unwritable = volatile_memory;
    if (!store->unwritable && S_ISREG(info.st_mode))
        sync_name(path);
    return S_ISCHR(info.st_mode) ? map_dax(store, &info) : 0;
}

static int explain_open(int error, bool read_only)
{
    const bool may_read = !read_only && (error == EACCES || error == EROFS || error == EBUSY);
    return pindown_fail(-error, "%s%s", strerror(error),
                        error == ENOENT ? "; make it first, as in 'fallocate -l 1G FILE'"
                        : may_read      ? "; to serve it for reading only, add --read-only"
                                        : "");
}

int store_open(const char *path, bool read_only, struct store *store)
{
    /* O_EXCL refuses a mounted block device. O_NONBLOCK keeps a FIFO from blocking the open. */
    struct stat info;
    const int exclusive = stat(path, &info) == 0 && S_ISBLK(info.st_mode) ? O_EXCL : 0;
    const int mode = read_only ? O_RDONLY : O_RDWR | exclusive;
    *store = (struct store){
        .fd = open(path, mode | O_NONBLOCK | O_NOCTTY | O_CLOEXEC),
        .unwritable = read_only ? "it is served with --read-only" : NULL,
    };
    if (store->fd < 0)
        return explain_open(errno, read_only);
    const int error = classify(path, store);
    if (error)
        close(store->fd);
    return error;
}

void store_close(const struct store *store)
{
    if (store->map)
        munmap(store->map, store->map_size);
    close(store->fd);
}

int store_size(const struct store *store, uint64_t *size)
{
    const off_t end = store->map ? (off_t)store->map_size : lseek(store->fd, 0, SEEK_END);
    if (end < 0)
        return fail_errno("cannot learn the size");
    *size = (uint64_t)end;
    return 0;
}

int store_check_range(const struct store *store, uint64_t offset, uint64_t len)
{
    uint64_t size = 0;
    const int error = store_size(store, &size);
    if (error || (offset <= size && len <= size - offset))
        return error;
    return pindown_fail(-ERANGE,
                        "%" PRIu64 " bytes at offset %" PRIu64
                        " pass the end of the %s, which now has %" PRIu64 " bytes",
                        len, offset, store->kind, size);
}

int store_check_writable(const struct store *store)
{
    return store->unwritable ? pindown_fail(-EROFS, "the %s cannot be written: %s", store->kind,
                                            store->unwritable)
                             : 0;
}

int store_read(const struct store *store, void *buffer, size_t len, uint64_t offset)
{
    const int error = store_check_range(store, offset, len);
    if (error)
        return error;
    if (store->map) {
        memcpy(buffer, store->map + offset, len);
        return 0;
    }
    for (size_t done = 0; done < len;) {
        const ssize_t got =
            pread(store->fd, (char *)buffer + done, len - done, (off_t)(offset + done));
        if (got < 0)
            return fail_errno("cannot read");
        if (got == 0)
            return pindown_fail(-ERANGE, "the file shrank while it was being read");
        done += (size_t)got;
    }
    return 0;
}

int store_write(const struct store *store, const void *buffer, size_t len, uint64_t offset)
{
    /* Every write checks the range, since pwrite() would silently extend a file that has shrunk. */
    const int error = store_check_range(store, offset, len);
    if (error)
        return error;
    if (store->map) {
        pmem_memcpy_persist(store->map + offset, buffer, len);
        return 0;
    }
    for (size_t done = 0; done < len;) {
        const ssize_t put =
            pwrite(store->fd, (const char *)buffer + done, len - done, (off_t)(offset + done));
        if (put < 0)
            return fail_errno("cannot write");
        done += (size_t)put;
    }
    /* Lets the disk work while the next chunk travels. Any error is left for the sync to report. */
    sync_file_range(store->fd, (off_t)offset, (off_t)len, SYNC_FILE_RANGE_WRITE);
    return 0;
}

int store_sync(const struct store *store)
{
    if (store->map)
        return 0; /* store_write() has persisted each range */
    struct stat info;
    if (fdatasync(store->fd) != 0 || fstat(store->fd, &info) != 0)
        return fail_errno("cannot sync");
    if (S_ISREG(info.st_mode) && info.st_nlink == 0)
        return pindown_fail(-ENOENT, "the file has been deleted or replaced; restart the server");
    return 0;
}
