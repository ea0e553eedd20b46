/* SPDX-License-Identifier: MIT */
/* Which pages of this process have entries in its page tables. Any user may ask that. */
#ifndef PD_OS_PAGEMAP_H
#define PD_OS_PAGEMAP_H

#include "os/memory.h"

/* Opens the file, unless it is still open. A process that is not dumpable is refused. */
bool pd_pagemap_open(void);
/* No other thread may be using it. In a forked child it closes the parent's. */
void pd_pagemap_close(void);

/* The first run of absent pages, which is empty if there is none. False: the kernel won't say. */
bool pd_pagemap_find_absent(struct pd_span pages, struct pd_span *absent);
/* False too if the program has closed the file, or has reused its number. */
bool pd_pagemap_has_all(struct pd_span pages);

#endif
