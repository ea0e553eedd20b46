/* SPDX-License-Identifier: MIT */
/* Prints a report, as a table (print_text.c) or as JSON (print_json.c). */
#ifndef CHECK_PRINT_H
#define CHECK_PRINT_H

#include "report.h"

void print_text_head(const struct report *report);
void print_text_row(const struct report *report, const struct row *row);
void print_text_foot(const struct report *report);
int print_json(const struct report *report);

#endif
