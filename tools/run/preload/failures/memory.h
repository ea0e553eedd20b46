/* SPDX-License-Identifier: MIT */
/* Finds what in a process's mappings keeps a range from being pinned. */
#ifndef RUN_FAILURES_MEMORY_H
#define RUN_FAILURES_MEMORY_H

#include "journal.h"

#include <sys/uio.h>

/* What a pin asks of memory. Each includes those before it. */
enum demand {
    DEMAND_MAPPED,
    DEMAND_READABLE,
    DEMAND_WRITABLE, /* which rules out shared mappings of files on disk */
    DEMAND_NO_FILE,  /* which rules out private ones too, as io_uring did before Linux 6.5 */
};

/*
 * Finds the first buffer that falls short, and sets "buffer", "at" and "name" in the facts.
 * Returns FAILURE_UNKNOWN if there is none, or if /proc cannot be read.
 */
enum failure_cause memory_examine(const struct iovec *buffers, uint32_t count, enum demand demand,
                                  struct failure_facts *facts);

struct mapping_details {
    uint64_t page_size; /* 0 if the address is not mapped */
    bool readable, of_device;
};

/* This is slow in a large process, since the kernel walks its page tables. */
struct mapping_details memory_details(uint64_t addr);

#endif
