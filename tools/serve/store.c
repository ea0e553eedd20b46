/* SPDX-License-Identifier: MIT */
/* Opens the served file by its path, and explains to a user what the storage code reports. */
#include "store.h"

#include <pindown/pindown.h>

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char volatile_memory[] =
    "it is in volatile memory (such as tmpfs), where no write can be durable";

static const char *const kind_names[] = {
    [PD_STORAGE_FILE] = "file",
    [PD_STORAGE_BLOCK_DEVICE] = "block device",
    [PD_STORAGE_DAX] = "DAX device",
    [PD_STORAGE_OTHER] = NULL,
};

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

static int attach(const char *path, int fd, struct store *store)
{
    struct pd_storage *const storage = &store->storage;
    const int error = pd_storage_examine(fd, storage);
    if (error)
        return error;
    store->kind = kind_names[storage->kind];
    if (!store->kind)
        return pindown_fail(-EINVAL, "not a regular file, a block device or a DAX device");
    if (!store->unwritable && !storage->persistent)
        store->unwritable = volatile_memory;
    if (!store->unwritable && storage->kind == PD_STORAGE_FILE)
        sync_name(path);
    return storage->kind == PD_STORAGE_DAX ? pd_storage_map(storage, !store->unwritable) : 0;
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
    const int fd = open(path, mode | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0)
        return explain_open(errno, read_only);
    *store = (struct store){.unwritable = read_only ? "it is served with --read-only" : NULL};
    const int error = attach(path, fd, store);
    if (error)
        close(fd);
    return error;
}

void store_close(const struct store *store)
{
    pd_storage_unmap(&store->storage);
    close(store->storage.fd);
}

int store_size(const struct store *store, uint64_t *size)
{
    const int64_t found = pd_storage_size(&store->storage);
    if (found < 0)
        return pd_storage_fail((int)found, "cannot learn the size");
    *size = (uint64_t)found;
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

static int explain_io(int error, const char *what, const char *done)
{
    if (error == -ERANGE)
        return pindown_fail(error, "the file shrank while it was being %s", done);
    return error ? pd_storage_fail(error, what) : 0;
}

int store_read(const struct store *store, void *buffer, size_t len, uint64_t offset)
{
    int error = store_check_range(store, offset, len);
    if (error)
        return error;
    error = pd_storage_read(&store->storage, offset, buffer, len);
    return explain_io(error, "cannot read", "read");
}

int store_write(const struct store *store, const void *buffer, size_t len, uint64_t offset)
{
    int error = store_check_range(store, offset, len);
    if (error)
        return error;
    error = pd_storage_write_through(&store->storage, offset, buffer, len);
    return explain_io(error, "cannot write", "written");
}

int store_sync(const struct store *store)
{
    /* No range is needed: a file is synced whole, and a DAX device by each write. */
    const int error = pd_storage_persist(&store->storage, 0, 0);
    if (error)
        return pd_storage_fail(error, "cannot sync");
    if (store->storage.kind != PD_STORAGE_FILE)
        return 0;
    /* A region may be a nameless file, but a client expects to find its bytes under the path. */
    struct stat info;
    if (fstat(store->storage.fd, &info) != 0)
        return pd_storage_fail(-errno, "cannot sync");
    if (info.st_nlink == 0)
        return pindown_fail(-ENOENT, "the file has been deleted or replaced; restart the server");
    return 0;
}
