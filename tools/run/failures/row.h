/* SPDX-License-Identifier: MIT */
/* The journal's table of failed registrations. */
#ifndef RUN_FAILURES_ROW_H
#define RUN_FAILURES_ROW_H

#include <stdint.h>

enum { MAX_FAILURES = 1 << 9 };

/* What was found out about one call. */
struct failure_facts {
    uint32_t cause;
    uint64_t addr, len;
};

/* A process's failures that have the same stack, errno and cause. The facts are the first one's. */
struct failure_row {
    _Atomic uint32_t process;
    uint32_t call, stack;
    int32_t error;
    _Atomic uint64_t count;
    struct failure_facts facts;
};

struct failure_table {
    _Atomic uint32_t claimed;
    struct failure_row rows[MAX_FAILURES];
};

#endif
