/* SPDX-License-Identifier: MIT */
/* Prints a report as JSON. */
#include "cli.h"
#include "print.h"

#include <jansson.h>

/* Empty text becomes null. In text that is not UTF-8, each byte outside ASCII becomes '?'. */
static json_t *text_or_null(const char *text)
{
    if (!*text)
        return json_null();
    json_t *const valid = json_string(text);
    if (valid)
        return valid;
    char ascii[TEXT_BYTES];
    snprintf(ascii, sizeof ascii, "%s", text);
    for (char *at = ascii; *at; at++)
        if ((unsigned char)*at >= 0x80)
            *at = '?';
    return json_string(ascii);
}

/* These two drop the whole container if one part is missing, so that a report is never partial. */
static json_t *append(json_t *array, json_t *value)
{
    if (json_array_append_new(array, value) == 0)
        return array;
    json_decref(array);
    return NULL;
}

static json_t *set(json_t *object, const char *key, json_t *value)
{
    if (json_object_set_new(object, key, value) == 0)
        return object;
    json_decref(object);
    return NULL;
}

static json_t *cell_json(const struct outcome *cell)
{
    return json_pack("{s:s, s:I, s:I, s:I, s:o}", "result", verdict_name(cell->verdict), "rounds",
                     (json_int_t)cell->rounds, "stale_rounds", (json_int_t)cell->stale_rounds,
                     "hits", (json_int_t)cell->hits, "detail", text_or_null(cell->detail));
}

static json_t *row_json(const struct report *report, const struct row *row)
{
    json_t *cells = json_object();
    for (int monitor = 0; monitor < MONITORS; monitor++)
        if (report->columns[monitor] && monitor != CONTROL)
            cells = set(cells, pindown_monitor_name(monitor), cell_json(&row->cells[monitor]));
    json_t *const control = cell_json(&row->cells[CONTROL]);
    return json_pack("{s:s, s:s, s:s, s:b, s:o, s:o}", "name", row->scenario->name, "group",
                     row->scenario->group, "summary", row->scenario->summary, "can_fail",
                     row->cells[CONTROL].verdict == VERDICT_STALE, "monitors", cells, "control",
                     row_cannot_fail(row) ? set(control, "result", json_string("cannot fail"))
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
                     "why", text_or_null(chosen->why));
}

int print_json(const struct report *report)
{
    static const char *const results[] = {
        [CLI_OK] = "passed", [CLI_FAILED] = "failed", [CHECK_NO_CLAIM] = "no claim"};
    const struct machine *const machine = &report->machine;
    json_t *rows = json_array(), *advice = json_array(), *unavailable = json_object();
    for (size_t i = 0; i < report->row_count; i++)
        rows = append(rows, row_json(report, &report->rows[i]));
    for (size_t i = 0; i < machine->advice_count; i++)
        advice = append(advice, text_or_null(machine->advice[i]));
    for (int monitor = 0; monitor < MONITORS; monitor++)
        if (*machine->unavailable[monitor])
            unavailable = set(unavailable, pindown_monitor_name(monitor),
                              text_or_null(machine->unavailable[monitor]));

    json_t *root = json_pack("{s:s, s:s}", "version", pindown_version(), "result",
                             results[report_status(report)]);
    root = set(root, "kernel", text_or_null(machine->kernel));
    root = set(root, "device", text_or_null(report->device));
    root = set(root, "cannot_pin", text_or_null(machine->cannot_pin));
    root = set(root, "lock_limit",
               machine->lock_limited ? json_integer((json_int_t)machine->lock_limit) : json_null());
    root = set(root, "seccomp", json_boolean(machine->seccomp));
    root = set(root, "auto", auto_json(machine));
    root = set(root, "unavailable", unavailable);
    root = set(root, "advice", advice);
    root = set(root, "ways", rows);
    if (!root)
        return cli_error("no memory for the report");
    json_dumpf(root, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII);
    putchar('\n');
    json_decref(root);
    return CLI_OK;
}
