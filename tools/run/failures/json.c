/* SPDX-License-Identifier: MIT */
#include "json.h"

#include "../report.h"
#include "../symbols.h"
#include "wording.h"

#include <stdio.h>
#include <string.h>

/* A name in a row may have lost its terminator. */
static json_t *name_json(const char *name, size_t size)
{
    char text[sizeof((struct failure_facts *)NULL)->name];
    snprintf(text, sizeof text, "%.*s", (int)size - 1, name);
    return printable(text);
}

static json_t *lock_json(const struct journal *journal, const struct lock_facts *lock)
{
    json_t *const sites = json_array(), *const processes = json_array();
    for (size_t i = 0; i < MAX_HOLDERS && lock->sites[i].bytes; i++) {
        json_t *const site = registration_json(journal, lock->sites[i].site);
        json_object_set_new(site, "count", number(lock->sites[i].count));
        json_object_set_new(site, "bytes", number(lock->sites[i].bytes));
        json_array_append_new(sites, site);
    }
    for (size_t i = 0; i < MAX_HOLDERS && lock->processes[i].bytes; i++) {
        const struct holding_process *const process = &lock->processes[i];
        json_array_append_new(processes, json_pack("{s:i, s:o, s:o}", "pid", process->pid, "name",
                                                   name_json(process->name, sizeof process->name),
                                                   "bytes", number(process->bytes)));
    }
    return json_pack("{s:s, s:o, s:o, s:o, s:o, s:o, s:o}", "charged_to",
                     lock->scope == LOCK_PER_USER ? "user" : "process", "limit",
                     number(lock->limit), "needed", number(lock->needed), "own", number(lock->own),
                     "others", number(lock->others), "sites", sites, "processes", processes);
}

json_t *failure_json(const struct journal *journal, uint32_t index)
{
    const struct failure_row *const row = &journal->failures.rows[index];
    /* The program can still write to the row, so what is checked and then used is a copy. */
    const struct failure_facts facts = row->facts;
    const int error = row->error;
    json_t *const name = name_json(facts.name, sizeof facts.name);
    json_t *const failure = failure_wording(&facts, json_string_value(name));
    json_decref(name);
    json_object_set_new(failure, "errno", json_integer(error));
    json_object_set_new(failure, "error", printable(error ? strerror(error) : ""));
    json_object_set_new(failure, "count", number(row->count));
    json_object_set_new(failure, "examined", number(row->examined));
    if (facts.addr || facts.len)
        json_object_set_new(failure, "range", range_json((struct span){facts.addr, facts.len}));
    if (facts.buffers) {
        json_object_set_new(failure, "buffer", number(facts.buffer));
        json_object_set_new(failure, "buffers", number(facts.buffers));
    }
    if (facts.lock.scope)
        json_object_set_new(failure, "lock_limit", lock_json(journal, &facts.lock));
    json_object_update_new(failure, call_json(journal, row->call, row->stack));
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
