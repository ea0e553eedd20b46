/* SPDX-License-Identifier: MIT */
/* The journal's table of failed registrations. */
#ifndef RUN_FAILURES_ROW_H
#define RUN_FAILURES_ROW_H

#include <stdint.h>

enum { MAX_FAILURES = 1 << 9, MAX_HOLDERS = 3 };

/* The comments name the fields of struct failure_facts that a cause sets. */
enum failure_cause {
    FAILURE_UNKNOWN,
    FAILURE_PROBE,
    FAILURE_LOCK_LIMIT,     /* lock */
    FAILURE_HOLE,           /* at */
    FAILURE_NO_ACCESS,      /* at, name */
    FAILURE_READ_ONLY,      /* at, name */
    FAILURE_FILE_MAPPING,   /* at, name */
    FAILURE_NO_PAGE,        /* at, name */
    FAILURE_DEVICE_MAPPING, /* at, name */
    FAILURE_EMPTY,
    FAILURE_TOO_LARGE,        /* limit */
    FAILURE_PAST_DMABUF,      /* limit, and the offset in "at" */
    FAILURE_TOO_MANY_REGIONS, /* limit */
    FAILURE_TOO_MANY_OBJECTS, /* limit, and the cgroup's name */
    FAILURE_TOO_MANY_BUFFERS, /* limit */
    FAILURE_NO_PEER_MEMORY,
    FAILURE_MANAGED_MEMORY,
    FAILURE_GPU_IN_URING,
    FAILURE_FORK_MARKS, /* at, name, and the size of a huge page in "limit" */
    FAILURE_BAD_ACCESS,
    FAILURE_NO_PAGING,
    FAILURE_NO_DMABUF,
    FAILURE_NO_REREG,
    FAILURE_NOT_DMABUF,
    FAILURE_BAD_ARRAY, /* at */
    FAILURE_TABLE_EXISTS,
    FAILURE_NO_SLOT, /* the table's size in "limit" */
    FAILURE_WRONG_THREAD,
    FAILURE_CAUSES
};

struct holding_site {
    uint64_t bytes;
    uint32_t site, count;
};

struct holding_process {
    uint64_t bytes;
    int32_t pid;
    char name[16];
};

enum lock_scope { LOCK_NOT_LIMITED, LOCK_PER_PROCESS, LOCK_PER_USER };

/* RLIMIT_MEMLOCK, and the bytes that were charged to it. The largest holders come first. */
struct lock_facts {
    uint32_t scope; /* an enum lock_scope */
    uint64_t limit, hard_limit, needed, own, others;
    struct holding_site sites[MAX_HOLDERS];
    struct holding_process processes[MAX_HOLDERS];
};

/* What was found out about one call. */
struct failure_facts {
    uint32_t cause;   /* an enum failure_cause */
    uint32_t buffers; /* the length of an io_uring call's array, if one buffer is at fault */
    uint32_t buffer;  /* its index in that array */
    uint64_t addr, len, at, limit;
    char name[160];
    struct lock_facts lock; /* also set for an unknown cause, if the limit may be it */
};

/* A process's failures that have the same stack, errno and cause. The facts are the first one's. */
struct failure_row {
    _Atomic uint32_t process;
    uint32_t call, stack;
    int32_t error; /* 0 if the kernel gave none */
    _Atomic uint64_t count, examined;
    _Atomic uint64_t arguments; /* a hash of those of the call that was examined last */
    struct failure_facts facts;
};

struct failure_table {
    _Atomic uint32_t claimed;
    struct failure_row rows[MAX_FAILURES];
};

#endif
