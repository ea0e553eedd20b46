/* SPDX-License-Identifier: MIT */
#include "rows.h"

#include "../record.h"
#include "../segment.h"

void failure_record(enum call call, int error, const struct failure_facts *facts)
{
    const uint32_t stack = record_caller();
    const uint64_t hash = hash_mix(hash_mix(hash_mix(UINT64_MAX, call), stack), (uint32_t)error);
    uint32_t index;
    const bool is_new = is_new_row(hash, &journal->failures.claimed, MAX_FAILURES, &index);
    struct failure_row *const row = &journal->failures.rows[index];
    atomic_fetch_add(&row->count, 1);
    if (!is_new)
        return;
    row->call = call;
    row->stack = stack;
    row->error = error;
    row->facts = *facts;
    atomic_store(&row->process, atomic_load(&record_process()->process));
    journal_wake_reporter(journal);
}
