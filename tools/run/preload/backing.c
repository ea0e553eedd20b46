/* SPDX-License-Identifier: MIT */
#include "backing.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

struct search {
    uintptr_t next, end; /* what is not yet accounted for */
    struct backing backing;
    bool begun, failed;
};

static void take_line(struct search *search, const char *line)
{
    uintptr_t start, end;
    char rights[5];
    uint64_t offset, inode;
    unsigned major, minor;
    if (sscanf(line, "%" SCNxPTR "-%" SCNxPTR " %4s %" SCNx64 " %x:%x %" SCNu64, &start, &end,
               rights, &offset, &major, &minor, &inode) != 7 ||
        end <= search->next)
        return;
    const struct backing found = {(uint64_t)major << 32 | minor, inode, start - offset};
    if (start > search->next || rights[3] != 's' ||
        (search->begun && memcmp(&found, &search->backing, sizeof found) != 0))
        search->failed = true;
    search->backing = found;
    search->begun = true;
    search->next = end;
}

static bool is_over(const struct search *search)
{
    return search->failed || search->next >= search->end;
}

/* No stdio stream, since that would allocate. Only the start of each line matters. */
bool backing_of(uintptr_t start, uintptr_t end, struct backing *backing)
{
    const int maps = open("/proc/self/maps", O_RDONLY | O_CLOEXEC);
    if (maps < 0)
        return false;
    struct search search = {.next = start, .end = end};
    char block[2048], line[112];
    size_t length = 0;
    for (ssize_t got; !is_over(&search) && (got = read(maps, block, sizeof block)) > 0;) {
        for (ssize_t i = 0; i < got && !is_over(&search); i++) {
            if (block[i] == '\n') {
                line[length] = '\0';
                length = 0;
                take_line(&search, line);
            } else if (length < sizeof line - 1) {
                line[length++] = block[i];
            }
        }
    }
    close(maps);
    *backing = search.backing;
    return !search.failed && search.next >= end;
}
