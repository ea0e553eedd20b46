/* SPDX-License-Identifier: MIT */
/* What lies behind a region: memory, a mapped DAX device, or a regular file. */
#ifndef FABRIC_STORAGE_H
#define FABRIC_STORAGE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct pd_storage {
    char *addr; /* NULL for a regular file */
    uint64_t len;
    int fd; /* of a regular file, or -1 */
    uint64_t file_offset;
    void *mapping; /* of a DAX device */
    size_t mapping_len;
    bool persistent;
    bool on_gpu; /* see gpu.h */
};

int pd_storage_open_memory(void *addr, size_t len, bool nic_writes, struct pd_storage *storage);
int pd_storage_open_file(int fd, uint64_t offset, uint64_t len, unsigned access,
                         struct pd_storage *storage);
void pd_storage_close(const struct pd_storage *storage);

/* The caller has checked the bounds. Each gives 0 or a negative errno, and sets no message. */
int pd_storage_read(const struct pd_storage *storage, uint64_t offset, void *buf, size_t len);
int pd_storage_write(const struct pd_storage *storage, uint64_t offset, const void *buf,
                     size_t len);
int pd_storage_commit(const struct pd_storage *storage, uint64_t offset, uint64_t value);
int pd_storage_persist(const struct pd_storage *storage, uint64_t offset, uint64_t len);

#endif
