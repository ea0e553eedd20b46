/* SPDX-License-Identifier: MIT */
/* Prints the report as text, on stderr. */
#ifndef RUN_PRINT_H
#define RUN_PRINT_H

#include "cli.h"
#include "journal.h"

#include <jansson.h>

const char *text_of(const json_t *object, const char *key);
uint64_t number_of(const json_t *object, const char *key);
bool says(const json_t *object, const char *key, const char *text);
const char *base_name(const char *path);
const char *plural(uint64_t count);
void headline(enum cli_style style, const char *format, ...) __attribute__((format(printf, 2, 3)));
void print_stack(const json_t *event);
json_t *stack_text(const json_t *event, const char *program);

void print_finding(const json_t *finding, int pid, const char *program);

struct summary {
    const struct journal *journal;
    const json_t *processes;   /* an array of report_process() */
    uint64_t counts[COUNTERS]; /* summed over the processes, except that the peak is the largest */
    uint64_t still_running;
};

void print_summary(const struct summary *summary);

#endif
