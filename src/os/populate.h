/* SPDX-License-Identifier: MIT */
#ifndef PD_OS_POPULATE_H
#define PD_OS_POPULATE_H

#include "os/memory.h"

enum {
    PD_POPULATE_WRITE = 1,    /* as a store would, and not as a load */
    PD_POPULATE_PARALLEL = 2, /* a large range may be shared out among threads */
};

/* Faults the pages in, and changes no byte. False where an access would raise a signal. */
bool pd_populate(struct pd_span pages, unsigned how);

#endif
