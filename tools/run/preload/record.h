/* SPDX-License-Identifier: MIT */
/*
 * Writes rows to the journal. Equal rows are written once. A result of 0 is the row for "none": the
 * table was full. Except where noted, these take no lock and may run underneath malloc.
 */
#ifndef RUN_RECORD_H
#define RUN_RECORD_H

#include "journal.h"

#include <pindown/monitor.h>

bool record_start(void);

static inline uint64_t hash_mix(uint64_t hash, uint64_t word)
{
    hash = (hash ^ word) * 0x9e3779b97f4a7c15U;
    return (hash ^ hash >> 29) + 1;
}

/*
 * Returns this process's row. The first call claims it, and must not come from underneath malloc.
 */
struct process_row *record_process(void);

void record_count(enum counter counter, int64_t change);
uint32_t record_text(const char *text);

/* Sets *index to the row with this hash. Returns true if it is new: the caller then fills it in. */
bool is_new_row(uint64_t hash, _Atomic uint32_t *claimed, uint32_t limit, uint32_t *index);

/* These record the caller's stack. Do not call them underneath malloc, or with a lock held. */
uint32_t record_caller(void);
uint32_t record_site(enum call call);
void record_finding(const struct finding_row *finding);

/* Records the stack too if a hook reports the release. Returns NO_DETAILS if the table is full. */
uint32_t record_release(const struct pindown_release *release);

uint32_t record_exposure(uint32_t site, uint32_t release, struct span registered);

#endif
