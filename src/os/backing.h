/* SPDX-License-Identifier: MIT */
/* The file behind a mapping: where its pages live, and a descriptor of it. Not for hooks. */
#ifndef PD_OS_BACKING_H
#define PD_OS_BACKING_H

#include "os/maps.h"

enum pd_medium {
    PD_IN_MEMORY, /* shared anonymous memory, tmpfs, hugetlbfs, or a memfd that takes no seal */
    PD_SEALABLE,  /* a memfd that can still be sealed, or whose seals nobody here can read */
    PD_ON_DISK,
    PD_OF_DRIVER,
};

struct pd_backing {
    enum pd_medium medium;
    size_t page_size;
    int fd; /* -1 if there is none, or none is needed. It may be the program's, and so name another
               file at any moment. */
    bool opened; /* by pd_backing_open() */
};

/* False if descriptors have been searched in vain too often lately. It is true again soon. */
bool pd_backing_open(const struct pd_vma *vma, struct pd_backing *backing);
void pd_backing_close(const struct pd_backing *backing);

/* Whether the mapping is of huge pages, a memfd, shared anonymous memory or a file in /dev/shm. */
bool pd_stays_in_memory(const struct pd_vma *vma);

#endif
