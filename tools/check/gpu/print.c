/* SPDX-License-Identifier: MIT */
#include "print.h"

#include "../json.h"
#include "cli.h"

#include <string.h>

static const char *const holds[] = {"nothing", "export", "mapping"};
static const char *const changes[] = {"not given", "stayed", "changed"};

static const char *control_of(const struct gpu_outcome *outcome)
{
    return outcome->control <= VERDICT_NOT_CACHED ? "cannot fail" : verdict_name(outcome->control);
}

static void print_line(const char *label, const char *text)
{
    printf("%s: ", label);
    cli_print_text(stdout, text);
    putchar('\n');
}

static void print_result(const struct gpu_row *row)
{
    const struct gpu_outcome *const outcome = &row->outcome;
    const bool bad = outcome->cached == VERDICT_STALE || outcome->cached == VERDICT_ERROR;
    printf("%-15s%s%-12s%s%-13s%-9s", row->scenario->name,
           cli_style(stdout, bad ? CLI_RED : CLI_PLAIN), verdict_name(outcome->cached),
           cli_style(stdout, CLI_PLAIN), control_of(outcome), holds[outcome->held_by]);
    if (outcome->hit_ns > 0)
        printf("%-12s%6.1f  %u x %.1f", outcome->free_was_heard ? "at once" : "by sweep",
               outcome->hit_ns, outcome->queries,
               outcome->queries ? outcome->queries_ns / outcome->queries : 0);
    putchar('\n');
}

static void print_attributes(const struct gpu_row *row)
{
    const struct gpu_outcome *const outcome = &row->outcome;
    printf("%-15s%-11s%-11s%-11s%-9s%-9s%s\n", row->scenario->name, changes[outcome->address],
           changes[outcome->buffer_id], changes[outcome->block_id],
           cli_format_size(outcome->len).text, cli_format_size(outcome->range_len).text,
           cli_format_size(outcome->mapping_len).text);
}

void gpu_print_text(const struct gpu_report *report)
{
    if (*report->no_gpu) {
        print_line("No claim, since no GPU can be used", report->no_gpu);
        return;
    }
    const struct gpu_row *const end = report->rows + report->count;
    print_line("GPU", report->gpu);
    puts("\nscenario       pindown     control      held by  free seen   hit ns  queries ns");
    for (const struct gpu_row *row = report->rows; row < end; row++)
        print_result(row);
    puts("\nscenario       address    BUFFER_ID  BLOCK_ID   buffer   RANGE    MAPPING");
    for (const struct gpu_row *row = report->rows; row < end; row++)
        print_attributes(row);
    putchar('\n');
    for (const struct gpu_row *row = report->rows; row < end; row++)
        if (row == report->rows || strcmp(row->outcome.detail, row[-1].outcome.detail) != 0)
            print_line(row->outcome.cached >= VERDICT_UNAVAILABLE ? row->scenario->name : "Cache",
                       row->outcome.detail);
    puts(report->status == CLI_OK       ? "Passed: pindown gave no stale hit."
         : report->status == CLI_FAILED ? "FAILED: pindown gave a stale hit, or met an error."
                                        : "No claim: none of these scenarios can fail here.");
}

static json_t *row_json(const struct gpu_row *row)
{
    const struct gpu_outcome *const outcome = &row->outcome;
    json_t *const hit = outcome->hit_ns > 0
                            ? json_pack("{s:f, s:i, s:f, s:b}", "ns", outcome->hit_ns, "queries",
                                        (int)outcome->queries, "queries_ns", outcome->queries_ns,
                                        "free_seen_at_once", outcome->free_was_heard)
                            : json_null();
    return json_pack("{s:s, s:s, s:s, s:s, s:s, s:o, s:o, s:s, s:s, s:s, s:I, s:I, s:I}", "name",
                     row->scenario->name, "summary", row->scenario->summary, "result",
                     verdict_name(outcome->cached), "control", control_of(outcome), "held_by",
                     holds[outcome->held_by], "detail", report_json_text(outcome->detail), "hit",
                     hit, "address", changes[outcome->address], "buffer_id",
                     changes[outcome->buffer_id], "block_id", changes[outcome->block_id], "bytes",
                     (json_int_t)outcome->len, "range_bytes", (json_int_t)outcome->range_len,
                     "mapping_bytes", (json_int_t)outcome->mapping_len);
}

int gpu_print_json(const struct gpu_report *report)
{
    json_t *rows = json_array();
    for (size_t i = 0; i < report->count; i++)
        rows = report_json_append(rows, row_json(&report->rows[i]));
    json_t *root = report_json_new(report->status);
    root = report_json_set(root, "gpu", report_json_text(report->gpu));
    root = report_json_set(root, "no_gpu", report_json_text(report->no_gpu));
    return report_json_print(report_json_set(root, "ways", rows));
}
