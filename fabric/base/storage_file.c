/* SPDX-License-Identifier: MIT */
/* Makes the storage of a region from a file that the program has open. */
#include "storage.h"
#include "storage_fd.h"
#include "wire.h"

#include <pindown/pindown.h>

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>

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

static int check_file(int flags, enum pd_storage_kind kind, unsigned access)
{
    const int mode = flags & O_ACCMODE;
    if ((flags & O_PATH) || (mode == O_WRONLY && (access & PINDOWN_REMOTE_READ)) ||
        (mode == O_RDONLY && (access & PINDOWN_REMOTE_WRITE)))
        return pindown_fail(-EBADF, "the file is not open for the access that peers would get");
    if (kind != PD_STORAGE_FILE && kind != PD_STORAGE_DAX)
        return pindown_fail(-EINVAL, "the file is neither a regular file nor a DAX device");
    if (kind == PD_STORAGE_FILE && (flags & (O_APPEND | O_DIRECT)))
        return pindown_fail(-EBADF, "the file is open with O_APPEND or O_DIRECT");
    return 0;
}

int pd_storage_open_file(int fd, uint64_t offset, uint64_t len, unsigned access,
                         struct pd_storage *storage)
{
    const int flags = fcntl(fd, F_GETFL);
    if (flags < 0)
        return pd_storage_fail(-errno, "cannot examine the file");
    struct pd_storage file;
    int error = pd_storage_examine(fd, &file);
    if (!error)
        error = check_file(flags, file.kind, access);
    if (!error)
        error = fit(file.len, offset, &len);
    if (!error && file.kind == PD_STORAGE_DAX)
        error = pd_storage_map(&file, access & PINDOWN_REMOTE_WRITE);
    if (error)
        return error;
    file.len = len;
    if (file.mapping) {
        file.addr += offset;
        file.fd = -1;
    } else {
        file.file_offset = offset;
        file.fd = pd_own_fd_open(fd, flags & O_ACCMODE, &file.own_fd);
        if (file.fd < 0)
            return pd_storage_fail(file.fd, "cannot duplicate the file descriptor");
    }
    *storage = file;
    return 0;
}

void pd_storage_close(const struct pd_storage *storage)
{
    pd_storage_unmap(storage);
    if (storage->own_fd)
        pd_own_fd_release(storage->own_fd);
}
