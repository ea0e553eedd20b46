/* SPDX-License-Identifier: MIT */
/* Prints a report as JSON. */
#include "json.h"
#include "print.h"

static json_t *cell_json(const struct outcome *cell)
{
    return json_pack("{s:s, s:I, s:I, s:I, s:o}", "result", verdict_name(cell->verdict), "rounds",
                     (json_int_t)cell->rounds, "stale_rounds", (json_int_t)cell->stale_rounds,
                     "hits", (json_int_t)cell->hits, "detail", report_json_text(cell->detail));
}

static json_t *row_json(const struct report *report, const struct row *row)
{
    json_t *cells = json_object();
    for (int monitor = 0; monitor < MONITORS; monitor++)
        if (report->columns[monitor] && monitor != CONTROL)
            cells = report_json_set(cells, pindown_monitor_name(monitor),
                                    cell_json(&row->cells[monitor]));
    json_t *const control = cell_json(&row->cells[CONTROL]);
    return json_pack("{s:s, s:s, s:s, s:b, s:o, s:o}", "name", row->scenario->name, "group",
                     row->scenario->group, "summary", row->scenario->summary, "can_fail",
                     row->cells[CONTROL].verdict == VERDICT_STALE, "monitors", cells, "control",
                     row_cannot_fail(row)
                         ? report_json_set(control, "result", json_string("cannot fail"))
                         : control);
}

static json_t *auto_json(const struct machine *machine)
{
    const struct pindown_monitor_info *const chosen = &machine->chosen;
    if (*machine->unavailable[PINDOWN_MONITOR_AUTO])
        return json_null();
    return json_pack("{s:s, s:b, s:b, s:b, s:o}", "picks", pindown_monitor_name(chosen->monitor),
                     "hooks", chosen->uses & PINDOWN_USES_HOOKS, "events",
                     chosen->uses & PINDOWN_USES_EVENTS, "probe", chosen->uses & PINDOWN_USES_PROBE,
                     "why", report_json_text(chosen->why));
}

int print_json(const struct report *report)
{
    const struct machine *const machine = &report->machine;
    json_t *rows = json_array(), *advice = json_array(), *unavailable = json_object();
    for (size_t i = 0; i < report->row_count; i++)
        rows = report_json_append(rows, row_json(report, &report->rows[i]));
    for (size_t i = 0; i < machine->advice_count; i++)
        advice = report_json_append(advice, report_json_text(machine->advice[i]));
    for (int monitor = 0; monitor < MONITORS; monitor++)
        if (*machine->unavailable[monitor])
            unavailable = report_json_set(unavailable, pindown_monitor_name(monitor),
                                          report_json_text(machine->unavailable[monitor]));

    json_t *root = report_json_new(report_status(report));
    root = report_json_set(root, "kernel", report_json_text(machine->kernel));
    root = report_json_set(root, "device", report_json_text(report->device));
    root = report_json_set(root, "cannot_pin", report_json_text(machine->cannot_pin));
    root = report_json_set(root, "lock_limit",
                           machine->lock_limited ? json_integer((json_int_t)machine->lock_limit)
                                                 : json_null());
    root = report_json_set(root, "seccomp", json_boolean(machine->seccomp));
    root = report_json_set(root, "auto", auto_json(machine));
    root = report_json_set(root, "unavailable", unavailable);
    root = report_json_set(root, "advice", advice);
    return report_json_print(report_json_set(root, "ways", rows));
}
