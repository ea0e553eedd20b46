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
    bool writable;
    uint32_t line; /* of the text form, if that was read; else 0 */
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
struct pd_maps_line;
struct pd_vma pd_vma_of_line(const struct pd_maps_line *line);

#endif
