/* SPDX-License-Identifier: MIT */
/* The lines of /proc/PID/maps: "start-end perms offset major:minor inode   name". */
#include "os/maps.h"

#include <errno.h>

enum field { START, END, PERMISSIONS, OFFSET, MAJOR, MINOR, INODE, NAME };

static const char *after_prefix(const char *text, const char *prefix)
{
    for (; *prefix; text++, prefix++)
        if (*text != *prefix)
            return NULL;
    return text;
}

enum pd_vma_kind pd_vma_classify(const struct pd_vma *vma, bool shared, const char *name)
{
    /* The kernel's own files have no block device; on a disk, anyone can make these names. */
    const bool internal = vma->major == 0;
    if (shared)
        return internal && after_prefix(name, "/SYSV") ? PD_VMA_SYSV : PD_VMA_SHARED;
    if (internal && vma->minor == 0 && vma->inode == 0)
        return PD_VMA_ANONYMOUS;
    const char *const rest = after_prefix(name, "/anon_hugepage (deleted)");
    return internal && rest && !*rest ? PD_VMA_ANONYMOUS : PD_VMA_PRIVATE_FILE;
}

static int end_line(struct pd_maps_parser *parser, struct pd_vma *vma)
{
    const uint64_t *const n = parser->numbers;
    const bool whole = parser->field == NAME || (parser->field == INODE && parser->length);
    if (!whole || n[START] >= n[END] || n[MAJOR] > UINT32_MAX || n[MINOR] > UINT32_MAX)
        return -EPROTO;
    *vma = (struct pd_vma){.span = {n[START], n[END]},
                           .offset = n[OFFSET],
                           .inode = n[INODE],
                           .major = (uint32_t)n[MAJOR],
                           .minor = (uint32_t)n[MINOR],
                           .accessible = parser->accessible};
    vma->kind = pd_vma_classify(vma, parser->shared, parser->name);
    *parser = (struct pd_maps_parser){0};
    return 1;
}

static int add_digit(uint64_t *number, unsigned base, char c)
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

int pd_maps_parse(struct pd_maps_parser *parser, char c, struct pd_vma *vma)
{
    static const char separators[] = "-   :  ";
    if (c == '\n')
        return end_line(parser, vma);
    if (parser->field == NAME) {
        if ((c != ' ' || parser->length) && parser->length < sizeof parser->name - 1)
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
    if (parser->field == PERMISSIONS) {
        parser->shared = c != 'p';
        parser->accessible |= c == 'r' || c == 'w' || c == 'x';
        return 0;
    }
    return add_digit(&parser->numbers[parser->field], parser->field == INODE ? 10 : 16, c);
}
