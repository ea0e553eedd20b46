/* SPDX-License-Identifier: MIT */
/* Finds the file or segment behind a range in /proc/self/maps, without allocating. */
#include "backing.h"

#include "../../../common/maps.h"

#include <string.h>

struct search {
    uintptr_t next, end; /* what is not yet accounted for */
    struct backing backing;
    bool begun, failed;
};

static bool take_line(void *ctx, const struct pd_maps_line *line)
{
    struct search *const search = ctx;
    if (line->end <= search->next)
        return true;
    const struct backing found = {(uint64_t)line->major << 32 | line->minor, line->inode,
                                  line->start - line->offset};
    search->failed = line->start > search->next || !line->shared ||
                     (search->begun && memcmp(&found, &search->backing, sizeof found) != 0);
    search->backing = found;
    search->begun = true;
    search->next = line->end;
    return !search->failed && search->next < search->end;
}

bool backing_of(uintptr_t start, uintptr_t end, struct backing *backing)
{
    char no_name[1];
    struct search search = {.next = start, .end = end};
    pd_maps_read((struct pd_maps_parser){.name = no_name, .name_size = sizeof no_name}, take_line,
                 &search);
    *backing = search.backing;
    return !search.failed && search.next >= end;
}
