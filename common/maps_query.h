/* SPDX-License-Identifier: MIT */
/* PROCMAP_QUERY (Linux 6.11), an ioctl on /proc/PID/maps that older headers lack. */
#ifndef PD_COMMON_MAPS_QUERY_H
#define PD_COMMON_MAPS_QUERY_H

#include <stdint.h>
#include <sys/ioctl.h>

struct pd_maps_query {
    uint64_t size, flags, addr;
    uint64_t start, end, permissions, page_size, offset, inode;
    uint32_t major, minor, name_size, build_id_size;
    uint64_t name, build_id;
};
#define PD_MAPS_QUERY _IOWR('f', 17, struct pd_maps_query)

enum { PD_QUERY_COVERING_OR_NEXT = 0x10 }; /* of flags */
enum { PD_QUERY_WRITE = 0x02, PD_QUERY_ACCESS = 0x07, PD_QUERY_SHARED = 0x08 };

#endif
