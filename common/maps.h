/* SPDX-License-Identifier: MIT */
/* The lines of /proc/PID/maps: "start-end perms offset major:minor inode   name". */
#ifndef PD_COMMON_MAPS_H
#define PD_COMMON_MAPS_H

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <unistd.h>

struct pd_maps_line {
    uint64_t start, end, offset, inode;
    uint32_t major, minor;
    bool shared;
    bool accessible; /* not PROT_NONE */
    bool writable;
    const char *name; /* in the parser's buffer, until the next line has a name */
};

enum pd_maps_field {
    PD_MAPS_START,
    PD_MAPS_END,
    PD_MAPS_PERMISSIONS,
    PD_MAPS_OFFSET,
    PD_MAPS_MAJOR,
    PD_MAPS_MINOR,
    PD_MAPS_INODE,
    PD_MAPS_NAME,
};

/* Set name and name_size, and zero the rest. A name that does not fit in the buffer is cut. */
struct pd_maps_parser {
    char *name;
    size_t name_size; /* at least 1 */
    size_t length;    /* of the name so far; in the other fields, 1 once the field has begun */
    enum pd_maps_field field;
    bool shared, accessible, writable;
    uint64_t numbers[PD_MAPS_NAME];
};

static inline int pd_maps_end_line(struct pd_maps_parser *parser, struct pd_maps_line *line)
{
    const uint64_t *const n = parser->numbers;
    const bool named = parser->field == PD_MAPS_NAME;
    if (!(named || (parser->field == PD_MAPS_INODE && parser->length)) ||
        n[PD_MAPS_START] >= n[PD_MAPS_END] || n[PD_MAPS_MAJOR] > UINT32_MAX ||
        n[PD_MAPS_MINOR] > UINT32_MAX)
        return -EPROTO;
    parser->name[named ? parser->length : 0] = '\0';
    *line = (struct pd_maps_line){.start = n[PD_MAPS_START],
                                  .end = n[PD_MAPS_END],
                                  .offset = n[PD_MAPS_OFFSET],
                                  .inode = n[PD_MAPS_INODE],
                                  .major = (uint32_t)n[PD_MAPS_MAJOR],
                                  .minor = (uint32_t)n[PD_MAPS_MINOR],
                                  .shared = parser->shared,
                                  .accessible = parser->accessible,
                                  .writable = parser->writable,
                                  .name = parser->name};
    *parser = (struct pd_maps_parser){.name = parser->name, .name_size = parser->name_size};
    return 1;
}

static inline int pd_maps_add_digit(uint64_t *number, unsigned base, char c)
{
    unsigned digit = base;
    if (c >= '0' && c <= '9')
        digit = (unsigned)(c - '0');
    else if (c >= 'a' && c <= 'f')
        digit = (unsigned)(c - 'a') + 10;
    if (digit >= base || __builtin_mul_overflow(*number, base, number) ||
        __builtin_add_overflow(*number, digit, number))
        return -EPROTO;
    return 0;
}

/*
 * Takes the text a byte at a time, so a line can have any length. Returns 1 when a line has ended
 * and *line is set, 0 to go on, or -EPROTO for text of another form.
 * Hooks run this underneath malloc, so it must call nothing in libc and leave errno alone.
 */
static inline int pd_maps_parse(struct pd_maps_parser *parser, char c, struct pd_maps_line *line)
{
    static const char separators[] = "-   :  ";
    if (c == '\n')
        return pd_maps_end_line(parser, line);
    if (parser->field == PD_MAPS_NAME) {
        if ((c != ' ' || parser->length) && parser->length < parser->name_size - 1)
            parser->name[parser->length++] = c;
        return 0;
    }
    if (c == separators[parser->field]) {
        if (parser->length == 0)
            return -EPROTO;
        parser->field++;
        parser->length = 0;
        return 0;
    }
    parser->length = 1;
    if (parser->field == PD_MAPS_PERMISSIONS) {
        parser->shared = c != 'p';
        parser->accessible |= c == 'r' || c == 'w' || c == 'x';
        parser->writable |= c == 'w';
        return 0;
    }
    return pd_maps_add_digit(&parser->numbers[parser->field],
                             parser->field == PD_MAPS_INODE ? 10 : 16, c);
}

/*
 * Visits this process's mappings in order, until visit() returns false or the file cannot be read.
 * It does not allocate, but it goes through libc and may change errno. The core has pd_maps_walk().
 */
static inline void pd_maps_read(struct pd_maps_parser parser,
                                bool (*visit)(void *ctx, const struct pd_maps_line *line),
                                void *ctx)
{
    const int fd = open("/proc/self/maps", O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return;
    char text[2048];
    bool more = true;
    for (ssize_t got; more && (got = read(fd, text, sizeof text)) > 0;) {
        for (ssize_t i = 0; more && i < got; i++) {
            struct pd_maps_line line;
            const int result = pd_maps_parse(&parser, text[i], &line);
            more = result == 0 || (result > 0 && visit(ctx, &line));
        }
    }
    close(fd);
}

#endif
