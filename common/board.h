/* SPDX-License-Identifier: MIT */
/*
 * The board: a sealed memfd in which a copy of the library shows its caches, and which "pindown
 * stat" opens through /proc/PID/fd. It is a series of equal blocks. The first is the header, and
 * each other is a cache's record or a thread's row of hit counts.
 *
 * The two sides may be of different releases. A new field goes at the end of its struct, where
 * older writers leave zero. Any other change needs a new version. No limit is UINT64_MAX.
 */
#ifndef PD_COMMON_BOARD_H
#define PD_COMMON_BOARD_H

#include <stdatomic.h>
#include <stdint.h>

#define PD_BOARD_NAME "pindown-stat"
#define PD_BOARD_MAGIC UINT64_C(0x6472616f622d6470) /* "pd-board" */
#define PD_BOARD_CACHE UINT64_C(0x65686361632d6470) /* "pd-cache" */

enum {
    PD_BOARD_VERSION = 1,
    PD_BOARD_BLOCK = 1 << 14,
    PD_BOARD_BLOCKS = 1 << 14,
    PD_BOARD_COLUMNS = PD_BOARD_BLOCK / sizeof(uint64_t),
    PD_BOARD_STRIPES = 32,
    PD_BOARD_REASONS = 16,
    PD_BOARD_WHY = 512,
    PD_BOARD_WARNINGS = 8192,
};

struct pd_board_header {
    _Atomic uint64_t magic; /* stored last */
    uint32_t version;
    _Atomic uint32_t blocks; /* in use, this one included */
    /*
     * The writer: its id in its own PID namespace, and the inode of that, or 0 if it has no /proc.
     * A child of a raw clone() has the descriptor too, and must not be taken for the writer.
     */
    uint64_t pid, pid_namespace;
};

/* The cache's counts and limits as of its last miss or unpin. */
enum pd_board_number {
    PD_BOARD_MISSES,
    PD_BOARD_EVICTIONS,
    PD_BOARD_INVALIDATIONS,
    PD_BOARD_FAILED_PINS,
    PD_BOARD_FAILED_UNPINS,
    PD_BOARD_REGIONS,
    PD_BOARD_BYTES,
    PD_BOARD_DEVICE_BYTES,
    PD_BOARD_BUDGET,
    PD_BOARD_BUDGET_USED,
    PD_BOARD_UNCACHED, /* plus an enum pindown_uncached */
    PD_BOARD_MAX_REGIONS = PD_BOARD_UNCACHED + PD_BOARD_REASONS,
    PD_BOARD_MAX_BYTES,
    PD_BOARD_MAX_HOST_BYTES,
    PD_BOARD_MAX_DEVICE_BYTES,
    PD_BOARD_FORK, /* an enum pd_board_fork */
    PD_BOARD_NUMBERS
};

/* What a fork does with the cache's idle registrations. */
enum pd_board_fork {
    PD_BOARD_FORK_UNKNOWN,
    PD_BOARD_FORK_UNPINS,
    PD_BOARD_FORK_KEPT_BY_BACKEND,
    PD_BOARD_FORK_KEPT_BY_OPTION,
    PD_BOARD_FORKS
};

/* What a reader copies as a whole. It is consistent if the edition is even, and has not changed. */
struct pd_board_text {
    char monitor[16], why[PD_BOARD_WHY];
    char warnings[PD_BOARD_WARNINGS]; /* a line each */
};

struct pd_board_cache {
    _Atomic uint64_t kind;   /* PD_BOARD_CACHE */
    _Atomic uint64_t serial; /* 1 for the board's first cache, and so on; 0 while none is open */
    /* Its fast hits are the sum of this column of all rows, less those of earlier caches. */
    _Atomic uint64_t column, hits_before;
    _Atomic uint64_t edition;
    _Atomic uint64_t numbers[PD_BOARD_NUMBERS];
    struct {
        _Alignas(64) _Atomic uint64_t count;
    } slow_hits[PD_BOARD_STRIPES]; /* by thread, so that few share a line */
    struct pd_board_text text;
};

union pd_board_block {
    struct pd_board_header header;
    struct pd_board_cache cache;
    /* No cache has column 0, so a row never starts with PD_BOARD_CACHE. */
    _Atomic uint64_t row[PD_BOARD_COLUMNS];
};
_Static_assert(sizeof(union pd_board_block) == PD_BOARD_BLOCK, "a record fits in a block");

#endif
