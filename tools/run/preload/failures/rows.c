/* SPDX-License-Identifier: MIT */
/* An examination reads /proc and can take milliseconds, so a retry loop must not repeat it. */
#include "rows.h"

#include "../record.h"
#include "../segment.h"

#include <pthread.h>

/* How many calls with different arguments are examined, for each stack and errno. */
enum { MAX_EXAMINED = 32 };

/* The row in which a failure can be counted without examining it; NULL if there is none. */
static struct failure_row *known_row(struct failed_call failed, uint32_t process, uint32_t stack)
{
    struct failure_row *latest = NULL;
    uint64_t examined = 0;
    const uint32_t claimed = atomic_load(&journal->failures.claimed);
    for (uint32_t i = 1; i <= claimed && i < MAX_FAILURES; i++) {
        struct failure_row *const row = &journal->failures.rows[i];
        if (atomic_load(&row->process) != process || row->stack != stack ||
            row->call != failed.call || row->error != failed.error)
            continue;
        if (atomic_load(&row->arguments) == failed.arguments)
            return row;
        examined += atomic_load(&row->examined);
        latest = row;
    }
    return examined >= MAX_EXAMINED || claimed >= MAX_FAILURES - 1 ? latest : NULL;
}

static void add_examined(struct failed_call failed, uint32_t process, uint32_t stack,
                         const struct failure_facts *facts)
{
    /* Every process of a large job probes, which must leave room for the failures that matter. */
    if (facts->cause == FAILURE_PROBE && atomic_load(&journal->failures.claimed) > MAX_FAILURES / 4)
        return;
    uint64_t hash = hash_mix(UINT64_MAX, (uint64_t)failed.call << 32 | stack);
    hash = hash_mix(hash, (uint64_t)facts->cause << 32 | (uint32_t)failed.error);
    uint32_t index;
    const bool is_new = is_new_row(hash, &journal->failures.claimed, MAX_FAILURES, &index);
    struct failure_row *const row = &journal->failures.rows[index];
    atomic_fetch_add(&row->count, 1);
    atomic_fetch_add(&row->examined, 1);
    atomic_store(&row->arguments, failed.arguments);
    if (!is_new)
        return;
    row->call = failed.call;
    row->stack = stack;
    row->error = failed.error;
    row->facts = *facts;
    atomic_store(&row->process, process);
    journal_wake_reporter(journal);
}

void failure_record(struct failed_call failed, examine_fn *examine, const void *request)
{
    const uint32_t process = atomic_load(&record_process()->process), stack = record_caller();
    struct failure_row *const known = known_row(failed, process, stack);
    if (known) {
        atomic_fetch_add(&known->count, 1);
        return;
    }
    if (!process || atomic_load(&journal->failures.claimed) >= MAX_FAILURES - 1) {
        record_count(COUNT_DROPPED, 1);
        return;
    }
    /* Reading a file is a cancellation point, and the program's own call is not. */
    int cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    struct failure_facts facts = {0};
    facts.cause = examine(request, failed.error, &facts);
    pthread_setcancelstate(cancel_state, NULL);
    add_examined(failed, process, stack, &facts);
}
