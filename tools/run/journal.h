/* SPDX-License-Identifier: MIT */
/*
 * The journal is one SysV segment that every traced process writes and the command reads. It needs
 * no file descriptor and no file, and what a process wrote outlives _exit(), exec and SIGKILL.
 *
 * A writer claims a row by an atomic add, fills it in, and publishes it by a release store to
 * "process". Row 0 of each table is never claimed, and stands for "none". The writers are programs
 * suspected of corrupting memory, so the reader trusts no index and no terminator.
 */
#ifndef RUN_JOURNAL_H
#define RUN_JOURNAL_H

#include "failures/row.h"

#include <linux/futex.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Its value is "SEGMENT:TOKEN". The token tells this run's segment from a later one with its id. */
#define JOURNAL_VARIABLE "PINDOWN_RUN_JOURNAL"

enum {
    MAX_FRAMES = 30,
    MAX_WARNINGS = 4,
    MAX_PROCESSES = 1 << 12,
    MAX_SITES = 1 << 15,
    MAX_RELEASES = 1 << 15,
    MAX_FINDINGS = 1 << 12,
    MAX_EXPOSURES = 1 << 12,
    HEAP_WORDS = (20 << 20) / sizeof(uint64_t),
    NO_DETAILS = MAX_RELEASES, /* a release that the journal had no room for */
};

enum counter {
    COUNT_REGISTRATIONS,
    COUNT_FAILED,
    COUNT_BYTES,
    COUNT_REGISTER_NS,
    COUNT_DEREGISTRATIONS,
    COUNT_DEREGISTER_NS,
    COUNT_PEAK_PINNED,
    COUNT_REPEATED,
    COUNT_REPEATED_NS,
    COUNT_LOCAL_REPEATS,  /* the repeats that --cache would save */
    COUNT_REMOTE_REPEATS, /* those that only --cache=remote would */
    COUNT_CACHE_HITS,
    COUNT_CACHE_MISSES,
    COUNT_LEFT, /* not deregistered so far */
    COUNT_LEFT_BYTES,
    COUNT_CHECKED,
    COUNT_STALE,
    COUNT_EXEMPT,
    COUNT_UNCHECKED,
    COUNT_UNWATCHED,
    COUNT_PARTLY_WATCHED,
    COUNT_DOUBTS,  /* registrations for which the monitor may have missed a release */
    COUNT_DROPPED, /* records that found their table full */
    COUNTERS
};

/* The program's calls that a report can name. */
enum call {
    CALL_REG_MR,
    CALL_REG_DMABUF_MR,
    CALL_REREG_MR,
    CALL_REGISTER_BUFFERS,
    CALL_UPDATE_BUFFERS,
    CALL_POST_SEND,
    CALL_POST_RECV,
    CALL_POST_SRQ_RECV,
    CALL_WR_SET_SGE,
    CALL_WR_SET_SGE_LIST,
    CALL_READ_FIXED,
    CALL_WRITE_FIXED,
    CALL_READV_FIXED,
    CALL_WRITEV_FIXED,
    CALL_SEND_ZC,
    CALL_SENDMSG_ZC,
    CALL_WR_SET_INLINE_DATA,
    CALL_WR_SET_INLINE_DATA_LIST,
    CALL_SEND,
    CALL_SENDTO,
    CALL_SENDMSG,
    CALL_FI_MR_REG,
    CALL_UCT_MKEY_PACK,
    CALLS
};

/* Causes of a release, besides those of enum pindown_cause. */
enum { CAUSE_GPU_FREE = 64, CAUSE_GPU_FREE_ASYNC, CAUSE_GPU_UNMAP };

/* How a stale registration came to be used. */
enum use {
    USE_LOCAL,    /* an operation of this process names it */
    USE_OFFERED,  /* its remote key and an address are in an outgoing message */
    USE_RETURNED, /* a library's cache gave it out */
};

enum fabric_state {
    FABRIC_NOT_OPENED,
    FABRIC_REFUSED,
    FABRIC_INSTALLED,
    FABRIC_COUNTED, /* installed, and the process lived to copy the counters */
};

struct process_row {
    _Atomic uint32_t process; /* its own index */
    int32_t pid;
    uint32_t program;                              /* text in the heap */
    uint32_t fabric;                               /* an enum fabric_state */
    uint32_t fabric_error;                         /* text in the heap */
    _Atomic uint32_t cache_warnings[MAX_WARNINGS]; /* text in the heap, or 0 */
    _Atomic uint32_t modules;                      /* the newest of a list in the heap */
    uint64_t fabric_hits, fabric_misses;
    _Atomic uint64_t counts[COUNTERS];
};

struct module_row {
    uint32_t older, path; /* in the heap */
    uint64_t bias, start, end;
};

/* In the heap it has room only for "depth" frames. */
struct stack_row {
    uint32_t process, depth;
    uint64_t frames[MAX_FRAMES]; /* addresses inside the calling instructions */
};

/* The registrations made by one call from one stack. */
struct site_row {
    _Atomic uint32_t process;
    uint32_t call, stack;
    _Atomic uint64_t count, bytes, ns, repeated, left, left_bytes;
};

/* The releases that have the same cause and stack. */
struct release_row {
    _Atomic uint32_t process;
    uint32_t cause, by_hook, stack;
    int32_t advice;
};

struct span {
    uint64_t addr, len;
};

/*
 * The stale uses that have the same stacks of registration, release and use. The key and the ranges
 * are those of the first.
 */
struct finding_row {
    _Atomic uint32_t process;
    uint32_t site, release, call, stack, key;
    uint32_t use; /* an enum use */
    struct span used, registered, released;
    _Atomic uint64_t count;
};

/*
 * An exposure is a registration that lost pages while a peer could write to it. A row counts those
 * with the same site and release; "open" counts those that are not yet deregistered.
 */
struct exposure_row {
    _Atomic uint32_t process;
    uint32_t site, release;
    struct span registered;
    _Atomic uint64_t count, open;
};

enum { OPTION_LIBFABRIC = 1, OPTION_LATE_MONITOR = 2 };

struct journal {
    /* Set by the command. */
    uint64_t token;
    uint32_t options, monitor;
    uint32_t cache; /* an enum cache_mode */
    int32_t root_pid;
    _Atomic uint32_t closed;

    _Atomic uint32_t wakeups; /* a futex, incremented after a finding is published */
    _Atomic uint32_t root_loaded, programs, monitored, unmonitored;
    _Atomic uint32_t monitor_uses;
    _Atomic uint32_t monitor_error; /* text in the heap */

    /* The rows claimed so far. A count can exceed the size of its table. */
    _Atomic uint32_t n_processes, n_sites, n_releases, n_findings, n_exposures, n_heap;

    struct process_row processes[MAX_PROCESSES]; /* processes that found it full share row 0 */
    struct site_row sites[MAX_SITES];
    struct release_row releases[MAX_RELEASES];
    struct finding_row findings[MAX_FINDINGS];
    struct exposure_row exposures[MAX_EXPOSURES];
    struct failure_table failures;
    /*
     * Modules, stacks and text, each known by the index of its first word. It comes last, so that a
     * process that is short of address space can unmap its end.
     */
    uint64_t heap[HEAP_WORDS];
};

static inline void journal_wake_reporter(struct journal *journal)
{
    atomic_fetch_add(&journal->wakeups, 1);
    syscall(SYS_futex, &journal->wakeups, FUTEX_WAKE, 1, NULL, NULL, 0);
}

#endif
