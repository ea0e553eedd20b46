/* SPDX-License-Identifier: MIT */
/*
 * Fuzzes the parser of /proc/PID/maps. A file's name, which is part of that text, can be anything.
 */
#include "../../../common/maps.h"
#include "os/maps.h"
#include "support/fuzz.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

static int feed(const char *text, size_t size, struct pd_vma *vma)
{
    char name[PD_VMA_NAME_SIZE];
    struct pd_maps_parser parser = {.name = name, .name_size = sizeof name};
    int lines = 0;
    for (size_t i = 0; i < size; i++) {
        struct pd_maps_line line;
        const int result = pd_maps_parse(&parser, text[i], &line);
        REQUIRE(result == 0 || result == -EPROTO || (result == 1 && text[i] == '\n'));
        if (result < 0)
            return result;
        if (result) {
            *vma = pd_vma_of_line(&line);
            REQUIRE(vma->span.start < vma->span.end);
            REQUIRE(strlen(line.name) < sizeof name);
        }
        lines += result;
    }
    return lines;
}

/* Whatever a file on a disk is called, its line must read back as that file's. */
static void as_a_name(const uint8_t *data, size_t size)
{
    uint64_t numbers[3];
    if (size < sizeof numbers || size > 1024 || memchr(data, '\n', size))
        return;
    memcpy(numbers, data, sizeof numbers);
    const uint64_t start = numbers[0] / 2, end = start + numbers[1] / 2 + 1;
    const bool shared = numbers[1] & 1;
    char line[1200];
    const int head = snprintf(line, sizeof line,
                              "%08" PRIx64 "-%08" PRIx64 " rw-%c 00001000 08:01 %" PRIu64 "  ",
                              start, end, shared ? 's' : 'p', numbers[2]);
    const size_t name = size - sizeof numbers;
    memcpy(line + head, data + sizeof numbers, name);
    line[(size_t)head + name] = '\n';
    struct pd_vma vma;
    REQUIRE(feed(line, (size_t)head + name + 1, &vma) == 1);
    REQUIRE(vma.span.start == start && vma.span.end == end && vma.inode == numbers[2]);
    REQUIRE(vma.offset == 0x1000 && vma.major == 8 && vma.minor == 1);
    REQUIRE(vma.kind == (shared ? PD_VMA_SHARED : PD_VMA_PRIVATE_FILE));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct pd_vma vma;
    feed((const char *)data, size, &vma);
    as_a_name(data, size);
    return 0;
}
