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

/* What the name of a mapping says about a file. A name that is too long to read says nothing. */
enum pd_vma_name { PD_NAME_OTHER, PD_NAME_SHARED_ZERO, PD_NAME_DRIVER };

struct pd_vma {
    struct pd_span span;
    uint64_t offset, inode;
    uint32_t major, minor;
    enum pd_vma_kind kind;
    enum pd_vma_name name;
    bool accessible; /* not PROT_NONE */
    bool writable;
    uint32_t line; /* of the text form, if that was read; else 0 */
};

/* Returns false to end the walk. */
typedef bool pd_vma_visitor(void *ctx, const struct pd_vma *vma);

/* A visitor that copies the first mapping to *found, and ends the walk. */
static inline bool pd_take_first_vma(void *found, const struct pd_vma *vma)
{
    *(struct pd_vma *)found = *vma;
    return false;
}

/* Visits in order the mappings that end above from. fd is PD_MAPS_PATH, if it is open, or -1. */
int pd_maps_walk(int fd, uintptr_t from, pd_vma_visitor *visit, void *ctx);
/*
 * The first of those, by PROCMAP_QUERY alone (Linux 6.11); -ENOENT if there is none. It reads no
 * name, which is quicker, and so takes SysV segments and anonymous huge pages for files.
 */
int pd_maps_query(int fd, uintptr_t addr, struct pd_vma *vma);
/* Whether the kernel says that some page of the span is not mapped. Needs no /proc. */
bool pd_maps_has_hole(struct pd_span pages);

/* Enough of a name to tell the kernel's own from a path. */
enum { PD_VMA_NAME_SIZE = 32 };
/* Sets the kind and the name. */
void pd_vma_classify(struct pd_vma *vma, bool shared, const char *name);
struct pd_maps_line;
struct pd_vma pd_vma_of_line(const struct pd_maps_line *line);

#endif
