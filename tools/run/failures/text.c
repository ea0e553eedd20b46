/* SPDX-License-Identifier: MIT */
#include "text.h"

#include "../print.h"
#include "../report.h"
#include "json.h"

void announce_failures(const struct journal *journal, struct failure_log *log,
                       bool changed[MAX_PROCESSES])
{
    const uint32_t end = report_rows(&journal->failures.claimed, MAX_FAILURES);
    for (uint32_t i = 1; i < end; i++) {
        const uint32_t process = journal->failures.rows[i].process;
        if (log->announced[i] || !process || process >= MAX_PROCESSES)
            continue;
        log->announced[i] = changed[process] = true;
        json_t *const failure = failure_json(journal, i);
        headline(CLI_YELLOW, "%s failed", text_of(failure, "call"));
        print_stack(failure);
        json_decref(failure);
    }
}

void print_failure_summary(const json_t *processes)
{
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(processes); i++)
        count += json_array_size(json_object_get(json_array_get(processes, i), "failures"));
    if (count)
        headline(CLI_BOLD, "registration failed at %zu call site%s", count, plural(count));
}
