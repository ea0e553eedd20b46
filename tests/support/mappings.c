/* SPDX-License-Identifier: MIT */
/* The reader of /proc's list of mappings that mappings.h declares. */
#include "mappings.h"
#include "harness.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

/* A line starts as in "7f0000001000-7f0000003000 rw-p". */
static struct mapping parse(const char *line)
{
    struct mapping mapping = {0};
    char *rest;
    mapping.start = strtoumax(line, &rest, 16);
    CHECK(*rest == '-');
    mapping.end = strtoumax(rest + 1, &rest, 16);
    CHECK(*rest == ' ');
    memcpy(mapping.permissions, rest + 1, sizeof mapping.permissions - 1);
    return mapping;
}

size_t count_mappings_that(bool (*match)(const struct mapping *mapping))
{
    /* /proc/self/maps is empty once the first thread has ended. */
    const int fd = open("/proc/thread-self/maps", O_RDONLY);
    CHECK(fd >= 0);
    char text[4096], line[48] = "";
    size_t count = 0, column = 0;
    for (ssize_t got; (got = read(fd, text, sizeof text)) > 0;) {
        for (const char *c = text; c < text + got; c++) {
            if (*c == '\n') {
                const struct mapping mapping = parse(line);
                count += match(&mapping);
                column = 0;
            } else if (column < sizeof line - 1) {
                line[column++] = *c;
            }
        }
    }
    close(fd);
    return count;
}

static bool exists(const struct mapping *mapping)
{
    (void)mapping;
    return true;
}

size_t count_mappings(void)
{
    return count_mappings_that(exists);
}
