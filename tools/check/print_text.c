/* SPDX-License-Identifier: MIT */
/* Prints a report as a table, a row at a time. */
#include "cli.h"
#include "print.h"

#include <string.h>

enum { NAME_WIDTH = 19, CELL_WIDTH = 12, LINE_WIDTH = 88 };

static const int column_order[MONITORS] = {
    PINDOWN_MONITOR_AUTO,     PINDOWN_MONITOR_STRICT,   PINDOWN_MONITOR_USERFAULTFD,
    PINDOWN_MONITOR_MEMHOOKS, PINDOWN_MONITOR_DISABLED, CONTROL,
};

static const char *column_name(int monitor)
{
    return monitor == CONTROL ? "control" : pindown_monitor_name(monitor);
}

/* The control comes last, and is not padded. */
static void print_cell(int monitor, enum cli_style style, const char *text)
{
    printf("%s%-*s%s", cli_style(stdout, style), monitor == CONTROL ? 0 : CELL_WIDTH, text,
           cli_style(stdout, CLI_PLAIN));
}

static void print_wrapped(const char *label, const char *text)
{
    char words[TEXT_BYTES];
    snprintf(words, sizeof words, "%s", text);
    const int indent = printf("%s", label);
    size_t column = (size_t)indent;
    char *rest;
    for (const char *word = strtok_r(words, " ", &rest); word; word = strtok_r(NULL, " ", &rest)) {
        if (word != words && column + 1 + strlen(word) > LINE_WIDTH)
            column = (size_t)printf("\n%*s", indent, "") - 1;
        else if (word != words)
            column += (size_t)printf(" ");
        cli_print_text(stdout, word);
        column += strlen(word);
    }
    putchar('\n');
}

void print_text_head(const struct report *report)
{
    const struct machine *const machine = &report->machine;
    print_wrapped("Linux:       ", machine->kernel);
    print_wrapped("Device:      ", report->device);
    print_wrapped("Lock limit:  ",
                  machine->lock_limited ? cli_format_size(machine->lock_limit).text : "none");
    const char *const no_auto = machine->unavailable[PINDOWN_MONITOR_AUTO];
    print_wrapped("auto picks:  ", *no_auto ? no_auto : machine->chosen.why);
    for (int monitor = PINDOWN_MONITOR_STRICT; monitor < MONITORS; monitor++)
        if (*machine->unavailable[monitor])
            print_wrapped("Not here:    ", machine->unavailable[monitor]);
    if (*machine->cannot_pin)
        return;
    printf("\n%-*s", NAME_WIDTH, "");
    for (size_t i = 0; i < MONITORS; i++)
        if (report->columns[column_order[i]])
            print_cell(column_order[i], CLI_BOLD, column_name(column_order[i]));
    putchar('\n');
}

static bool ran_nowhere(const struct report *report, const struct row *row)
{
    for (int monitor = 0; monitor < MONITORS; monitor++)
        if (report->columns[monitor] && row->cells[monitor].verdict != VERDICT_UNAVAILABLE)
            return false;
    return true;
}

static void print_verdict(const struct row *row, int monitor)
{
    static const enum cli_style styles[] = {
        [VERDICT_CAUGHT] = CLI_GREEN, [VERDICT_NOT_CACHED] = CLI_PLAIN,
        [VERDICT_STALE] = CLI_RED,    [VERDICT_UNAVAILABLE] = CLI_DIM,
        [VERDICT_ERROR] = CLI_RED,
    };
    const enum verdict verdict = row->cells[monitor].verdict;
    if (monitor == CONTROL && row_cannot_fail(row))
        print_cell(monitor, CLI_YELLOW, "cannot fail");
    else if (monitor == CONTROL && verdict == VERDICT_STALE)
        print_cell(monitor, CLI_DIM, verdict_name(verdict));
    else
        print_cell(monitor, styles[verdict],
                   verdict == VERDICT_UNAVAILABLE ? "n/a" : verdict_name(verdict));
}

void print_text_row(const struct report *report, const struct row *row)
{
    if (row == report->rows || strcmp(row->scenario->group, row[-1].scenario->group) != 0)
        printf("%s%s%s\n", cli_style(stdout, CLI_BOLD), row->scenario->group,
               cli_style(stdout, CLI_PLAIN));
    printf("  %-*s", NAME_WIDTH - 2, row->scenario->name);
    if (ran_nowhere(report, row)) {
        fputs("not available here: ", stdout);
        cli_print_text(stdout, row->cells[CONTROL].detail);
    } else {
        for (size_t i = 0; i < MONITORS; i++)
            if (report->columns[column_order[i]])
                print_verdict(row, column_order[i]);
    }
    putchar('\n');
}

/* Explains each cell that has no result, unless the head or the row has given the reason. */
static void print_notes(const struct report *report)
{
    for (const struct row *row = report->rows; row < report->rows + report->row_count; row++) {
        for (int monitor = 0; monitor < MONITORS && !ran_nowhere(report, row); monitor++) {
            const struct outcome *const cell = &row->cells[monitor];
            if (!report->columns[monitor] || *report->machine.unavailable[monitor] ||
                cell->verdict < VERDICT_UNAVAILABLE)
                continue;
            char label[64];
            snprintf(label, sizeof label, "%s, %s: ", row->scenario->name, column_name(monitor));
            print_wrapped(label, cell->detail);
        }
    }
}

static void print_conclusion(const struct report *report)
{
    const struct tally tally = report_tally(report);
    const unsigned *const counts = tally.verdicts;
    const int status = report_status(report);
    if (status == CHECK_NO_CLAIM) {
        puts("No scenario that can fail was tried here, so this check claims nothing.");
        return;
    }
    if (!report->columns[PINDOWN_MONITOR_AUTO])
        return;
    const char *const headline = counts[VERDICT_STALE]   ? "auto gave a stale hit"
                                 : counts[VERDICT_ERROR] ? "auto met an error"
                                                         : "auto gave no stale hit";
    printf("%s%s%s: %u caught, %u not cached, %u stale",
           cli_style(stdout, status ? CLI_RED : CLI_GREEN), headline, cli_style(stdout, CLI_PLAIN),
           counts[VERDICT_CAUGHT], counts[VERDICT_NOT_CACHED], counts[VERDICT_STALE]);
    for (enum verdict verdict = VERDICT_UNAVAILABLE; verdict <= VERDICT_ERROR; verdict++)
        if (counts[verdict])
            printf(", %u %s", counts[verdict], verdict_name(verdict));
    printf(".\nThe control went stale in %u of %zu.\n", tally.can_fail, report->row_count);
}

void print_text_foot(const struct report *report)
{
    const struct machine *const machine = &report->machine;
    putchar('\n');
    if (*machine->cannot_pin) {
        print_wrapped("Nothing can pin pages here: ", machine->cannot_pin);
    } else {
        puts("caught: a hit while untouched, and the right bytes afterwards. not cached: "
             "registered\n"
             "anew each time. stale: the device saw the old pages. n/a: not available here.\n"
             "The control is a cache that hears of no release. --all adds auto's blind spots.");
        print_notes(report);
    }
    if (machine->advice_count)
        puts("\nWhat would help:");
    for (size_t i = 0; i < machine->advice_count; i++)
        print_wrapped("- ", machine->advice[i]);
    putchar('\n');
    print_conclusion(report);
}
