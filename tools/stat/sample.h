/* SPDX-License-Identifier: MIT */
/* What a process shows at one moment. All of its text is UTF-8 with no control characters. */
#ifndef STAT_SAMPLE_H
#define STAT_SAMPLE_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

#include "../../common/board.h"

#define NO_LIMIT UINT64_MAX

enum { MAX_WARNINGS = 64 };

/* These only go up. */
struct counts {
    uint64_t fast_hits, slow_hits, misses;
    uint64_t evictions, invalidations, failed_pins, failed_unpins;
    uint64_t uncached[PD_BOARD_REASONS];
};

/* What a fork does with idle registrations: as a word for scripts, and in a sentence. */
struct fork_rule {
    const char *name, *meaning;
};

struct cache {
    uint64_t board, serial; /* together they identify it; the first is an inode number */
    unsigned copy;          /* of the library, from 1 */
    char *monitor, *why, *warnings[MAX_WARNINGS];
    size_t warning_count;
    uint64_t regions, bytes, device_bytes;
    uint64_t max_regions, max_bytes, max_host_bytes, max_device_bytes;
    uint64_t budget, budget_used; /* the second is by all caches of that copy */
    struct counts total, recent;  /* since the open, and since the previous sample */
    struct fork_rule at_fork;
};

struct sample {
    pid_t pid;
    char *command;
    uint64_t time_ns;
    double seconds; /* since the previous sample; 0 in the first, which has no recent counts */
    unsigned copies;
    struct cache *caches;
    size_t count;
};

/* Makes up to size bytes printable, as cli_print_text() does. NULL if there is no memory. */
char *sample_text(const char *text, size_t size);
/* Orders the caches, and works out what is recent. previous is NULL for the first sample. */
void sample_finish(struct sample *sample, const struct sample *previous);
void sample_free(struct sample *sample);

uint64_t counts_gets(const struct counts *counts);

struct reason {
    char name[24];
    const char *meaning;
};
struct reason reason_of(unsigned uncached);
/* It takes any number from a board. */
struct fork_rule fork_rule_of(uint64_t number);

#endif
