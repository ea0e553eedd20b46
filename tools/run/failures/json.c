/* SPDX-License-Identifier: MIT */
#include "json.h"

#include "../report.h"

json_t *failure_json(const struct journal *journal, uint32_t index)
{
    const struct failure_row *const row = &journal->failures.rows[index];
    json_t *const failure = call_json(journal, row->call, row->stack);
    json_object_set_new(failure, "count", number(row->count));
    json_object_set_new(failure, "errno", json_integer(row->error));
    return failure;
}

json_t *with_failures(json_t *report, const struct journal *journal, uint32_t process)
{
    json_t *const list = json_array();
    const uint32_t end = report_rows(&journal->failures.claimed, MAX_FAILURES);
    for (uint32_t i = 1; process && i < end; i++)
        if (journal->failures.rows[i].process == process)
            json_array_append_new(list, failure_json(journal, i));
    json_object_set_new(report, "failures", list);
    return report;
}
