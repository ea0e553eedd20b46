/* SPDX-License-Identifier: MIT */
/* What kind of storage is behind an open file, and whether it outlasts a loss of power. */
#ifndef PD_COMMON_MEDIUM_H
#define PD_COMMON_MEDIUM_H

#include <limits.h>
#include <linux/magic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

/* Resolves an entry in the sysfs folder of a device, or of the disk under a regular file. */
static inline bool pd_medium_entry(const struct stat *file, const char *entry, char path[PATH_MAX])
{
    const dev_t device = S_ISREG(file->st_mode) ? file->st_dev : file->st_rdev;
    char link[96];
    snprintf(link, sizeof link, "/sys/dev/%s/%u:%u/%s", S_ISCHR(file->st_mode) ? "char" : "block",
             major(device), minor(device), entry);
    return realpath(link, path) != NULL;
}

static inline bool pd_medium_is_dax(const struct stat *file)
{
    char path[PATH_MAX];
    return S_ISCHR(file->st_mode) && pd_medium_entry(file, "subsystem", path) &&
           strcmp(strrchr(path, '/'), "/dax") == 0;
}

/* 0 if it cannot be read. */
static inline uint64_t pd_medium_dax_size(const struct stat *file)
{
    char path[PATH_MAX], text[32] = "";
    FILE *const size = pd_medium_entry(file, "size", path) ? fopen(path, "re") : NULL;
    if (!size)
        return 0;
    const bool found = fgets(text, sizeof text, size) != NULL;
    fclose(size);
    return found ? strtoull(text, NULL, 10) : 0;
}

static inline bool pd_file_system_is_volatile(const struct statfs *system)
{
    const uint32_t type = (uint32_t)system->f_type;
    return type == TMPFS_MAGIC || type == RAMFS_MAGIC || type == HUGETLBFS_MAGIC;
}

/* For a regular file, a block device or a DAX device. When in doubt, it says volatile. */
static inline bool pd_medium_is_volatile(int fd, const struct stat *file)
{
    char path[PATH_MAX];
    const bool is_listed = pd_medium_entry(file, ".", path);
    /* Ordinary and CXL memory can be a DAX device too; persistent memory is on an NVDIMM bus. */
    if (S_ISCHR(file->st_mode))
        return !is_listed || !strstr(path, "/ndbus");
    if (is_listed && (strstr(path, "/virtual/block/ram") || strstr(path, "/virtual/block/zram")))
        return true;
    struct statfs system;
    return S_ISREG(file->st_mode) &&
           (fstatfs(fd, &system) != 0 || pd_file_system_is_volatile(&system));
}

#endif
