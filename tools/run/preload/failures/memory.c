/* SPDX-License-Identifier: MIT */
/* One pass over /proc/self/maps serves all of a call's buffers, of which there may be 16,384. */
#include "memory.h"

#include "../../../../common/maps.h"
#include "../program_memory.h"
#include "lines.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

struct details_search {
    uint64_t addr;
    bool inside;
    struct mapping_details found;
};

static bool take_smaps_line(void *ctx, const char *line)
{
    struct details_search *const search = ctx;
    char *rest;
    const uint64_t start = strtoull(line, &rest, 16);
    if (*rest == '-') {
        search->inside = start <= search->addr && search->addr < strtoull(rest + 1, NULL, 16);
        return start <= search->addr;
    }
    const char *const size = line_after(line, "KernelPageSize:");
    if (search->inside && size)
        search->found.page_size = strtoull(size, NULL, 10) << 10;
    if (!search->inside || !line_after(line, "VmFlags:"))
        return true;
    search->found.readable = strstr(line, " rd");
    search->found.of_device = strstr(line, " io") || strstr(line, " pf");
    return false;
}

struct mapping_details memory_details(uint64_t addr)
{
    struct details_search search = {.addr = addr};
    lines_read("/proc/self/smaps", take_smaps_line, &search);
    return search.found;
}

struct file_system {
    uint32_t major, minor;
    bool on_disk;
};

static bool take_mount(void *ctx, const char *line)
{
    struct file_system *const system = ctx;
    uint32_t major, minor;
    const char *const type = strstr(line, " - ");
    if (!type || sscanf(line, "%*u %*u %" SCNu32 ":%" SCNu32, &major, &minor) != 2 ||
        major != system->major || minor != system->minor)
        return true;
    system->on_disk = !line_after(type, " - tmpfs ") && !line_after(type, " - hugetlbfs ") &&
                      !line_after(type, " - devtmpfs ") && !line_after(type, " - ramfs ");
    return false;
}

struct search {
    const struct iovec *buffers;
    uint32_t count; /* only the buffers before the one that is known to be at fault matter */
    enum demand demand;
    uint64_t visited;        /* the end of the last mapping */
    struct file_system last; /* that was looked up */
    enum failure_cause cause;
    struct failure_facts *facts;
};

/* What is not mounted and has no block device is the kernel's own: a memfd or a SysV segment. */
static bool is_on_disk(struct search *search, const struct pd_maps_line *line)
{
    if (line->major != search->last.major || line->minor != search->last.minor) {
        search->last = (struct file_system){line->major, line->minor, line->major != 0};
        lines_read("/proc/self/mountinfo", take_mount, &search->last);
    }
    return search->last.on_disk;
}

/* The copy gets its pages the way a pin does. */
static bool lacks_page(uint64_t addr)
{
    char byte;
    return !copy_from_program(&byte, addr, 1) && memory_can_be_copied();
}

/* Judges the bytes from *at to "last" of one mapping, and moves *at if the fault lies further on.
 */
static enum failure_cause judge_mapping(struct search *search, const struct pd_maps_line *line,
                                        uint64_t *at, uint64_t last)
{
    if (search->demand == DEMAND_MAPPED)
        return FAILURE_UNKNOWN;
    if (!line->accessible)
        return FAILURE_NO_ACCESS;
    if (search->demand >= DEMAND_WRITABLE && !line->writable)
        return FAILURE_READ_ONLY;
    if (!line->major && !line->minor)
        return FAILURE_UNKNOWN;
    /* The pages of memfd_secret() exist, although they can be neither read this way nor pinned. */
    if (lacks_page(last) && !line_after(line->name, "/secretmem")) {
        const struct mapping_details details = memory_details(last);
        if (details.of_device)
            return FAILURE_DEVICE_MAPPING;
        if (details.readable) {
            *at = last;
            return FAILURE_NO_PAGE;
        }
    }
    const enum demand refuses_file = line->shared ? DEMAND_WRITABLE : DEMAND_NO_FILE;
    return search->demand >= refuses_file && is_on_disk(search, line) ? FAILURE_FILE_MAPPING
                                                                      : FAILURE_UNKNOWN;
}

/* A gap can also mean that the list of mappings could not be read, or changed meanwhile. */
static enum failure_cause judge_gap(uint64_t at)
{
    unsigned char resident;
    const uint64_t page = at - at % (uint64_t)getpagesize();
    return mincore((void *)page, 1, &resident) != 0 && errno == ENOMEM ? FAILURE_HOLE
                                                                       : FAILURE_UNKNOWN;
}

/* Judges each buffer's part of a mapping, or of a gap if "line" is NULL. */
static void judge_parts(struct search *search, uint64_t start, uint64_t end,
                        const struct pd_maps_line *line)
{
    for (uint32_t i = 0; start < end && i < search->count; i++) {
        const uint64_t addr = (uintptr_t)search->buffers[i].iov_base;
        const uint64_t len = search->buffers[i].iov_len;
        uint64_t at = addr > start ? addr : start;
        if (at >= end || at - addr >= len)
            continue;
        const uint64_t last = addr + (len < end - addr ? len : end - addr) - 1;
        const enum failure_cause cause =
            line ? judge_mapping(search, line, &at, last) : judge_gap(at);
        if (!cause)
            continue;
        search->cause = cause;
        search->count = search->facts->buffer = i;
        search->facts->at = at;
        snprintf(search->facts->name, sizeof search->facts->name, "%s", line ? line->name : "");
    }
}

static bool take_mapping(void *ctx, const struct pd_maps_line *line)
{
    struct search *const search = ctx;
    judge_parts(search, search->visited, line->start, NULL);
    judge_parts(search, line->start, line->end, line);
    search->visited = line->end;
    return search->count != 0;
}

enum failure_cause memory_examine(const struct iovec *buffers, uint32_t count, enum demand demand,
                                  struct failure_facts *facts)
{
    char name[sizeof facts->name];
    struct search search = {.buffers = buffers, .count = count, .demand = demand, .facts = facts};
    pd_maps_read((struct pd_maps_parser){.name = name, .name_size = sizeof name}, take_mapping,
                 &search);
    judge_parts(&search, search.visited, UINT64_MAX, NULL);
    return search.cause;
}
