/* SPDX-License-Identifier: MIT */
/*
 * What lies behind a region, or behind pindown serve: memory, a file or a device. Only a DAX device
 * is mapped. Other files go through pread() and pwrite(), which report a full disk or a shorter
 * file where a mapping would raise SIGBUS, and which dirty the pages that they write.
 */
#ifndef FABRIC_STORAGE_H
#define FABRIC_STORAGE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum pd_storage_kind {
    PD_STORAGE_MEMORY,
    PD_STORAGE_FILE, /* a regular one */
    PD_STORAGE_BLOCK_DEVICE,
    PD_STORAGE_DAX,
    PD_STORAGE_OTHER, /* a kind of file that cannot be used */
};

struct pd_storage {
    enum pd_storage_kind kind;
    char *addr; /* of memory or a DAX device, else NULL */
    uint64_t len;
    int fd;                   /* or -1 */
    struct pd_own_fd *own_fd; /* of a region: what holds fd */
    uint64_t file_offset;
    void *mapping; /* of a DAX device */
    size_t mapping_len;
    bool persistent;
    bool on_gpu; /* see gpu.h */
};

/* The storage of a region. "access" is what peers get, and "by_nic" says that a NIC serves them. */
int pd_storage_open_memory(void *addr, size_t len, unsigned access, bool by_nic,
                           struct pd_storage *storage);
int pd_storage_open_file(int fd, uint64_t offset, uint64_t len, unsigned access,
                         struct pd_storage *storage);
void pd_storage_close(const struct pd_storage *storage);

/* Describes the whole of a file, whose descriptor stays the caller's. A block device has len 0. */
int pd_storage_examine(int fd, struct pd_storage *storage);
/* A DAX device must then be mapped. Unmapping any other kind does nothing. */
int pd_storage_map(struct pd_storage *storage, bool writable);
void pd_storage_unmap(const struct pd_storage *storage);

/* Sets the message "what: the error's text", and returns the error. */
int pd_storage_fail(int error, const char *what);

/* The rest give a negative errno and no message. -ERANGE means that the file is too short. */

/* The size that the whole file or device has now, which another program may change. */
int64_t pd_storage_size(const struct pd_storage *storage);
int pd_storage_check_range(const struct pd_storage *storage, uint64_t offset, uint64_t len);

/* The caller has checked the bounds. */
int pd_storage_read(const struct pd_storage *storage, uint64_t offset, void *buf, size_t len);
int pd_storage_write(const struct pd_storage *storage, uint64_t offset, const void *buf,
                     size_t len);
/*
 * A write that also starts the bytes on their way, so that a disk works while the next ones travel.
 * On a DAX device they are durable when it returns.
 */
int pd_storage_write_through(const struct pd_storage *storage, uint64_t offset, const void *buf,
                             size_t len);
int pd_storage_commit(const struct pd_storage *storage, uint64_t offset, uint64_t value);

/*
 * Makes the range durable; of a file, it syncs all. The kernel reports a lost page to one sync
 * only, so the caller runs one at a time, and remembers a failure for all who had written before
 * it.
 */
int pd_storage_persist(const struct pd_storage *storage, uint64_t offset, uint64_t len);

#endif
