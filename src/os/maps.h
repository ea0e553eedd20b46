/* SPDX-License-Identifier: MIT */
/* What is mapped where. No heap and no lock, so hooks can ask. */
#ifndef PD_OS_MAPS_H
#define PD_OS_MAPS_H

#include "os/memory.h"

/* Not /proc/self, which shows nothing once the first thread has ended. */
#define PD_MAPS_PATH "/proc/thread-self/maps"

enum pd_vma_kind {
    PD_VMA_ANONYMOUS = 1, /* and private */
    PD_VMA_SYSV = 2,
    PD_VMA_SHARED = 4,
    PD_VMA_PRIVATE_FILE = 8,
};

struct pd_vma {
    struct pd_span span;
    uint64_t offset, inode;
    uint32_t major, minor;
    enum pd_vma_kind kind;
    bool accessible; /* not PROT_NONE */
    uint32_t line;   /* of the text form, if that was read; else 0 */
};

/* Returns false to end the walk. */
typedef bool pd_vma_visitor(void *ctx, const struct pd_vma *vma);

/* Visits in order the mappings that end above from. fd is PD_MAPS_PATH, if it is open, or -1. */
int pd_maps_walk(int fd, uintptr_t from, pd_vma_visitor *visit, void *ctx);
/* Whether the kernel says that some page of the span is not mapped. Needs no /proc. */
bool pd_maps_has_hole(struct pd_span pages);

/* Enough of a name to tell the kernel's own from a path. */
enum { PD_VMA_NAME_SIZE = 32 };
enum pd_vma_kind pd_vma_classify(const struct pd_vma *vma, bool shared, const char *name);

/* Reads the text form a byte at a time, so a line can have any length. Starts as zero. */
struct pd_maps_parser {
    unsigned field, length;
    uint64_t numbers[7];
    bool shared, accessible;
    char name[PD_VMA_NAME_SIZE];
};

/* 1 when a line has ended and *vma is set, 0 to go on, -EPROTO for text of another form. */
int pd_maps_parse(struct pd_maps_parser *parser, char c, struct pd_vma *vma);

#endif
