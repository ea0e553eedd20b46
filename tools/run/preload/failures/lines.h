/* SPDX-License-Identifier: MIT */
/* Reads the kernel's text files without malloc, which would disturb the program's heap. */
#ifndef RUN_FAILURES_LINES_H
#define RUN_FAILURES_LINES_H

#include <stdbool.h>
#include <stdint.h>

/* Visits each line, without its newline, until visit() returns false. Long lines are cut. */
void lines_read(const char *path, bool (*visit)(void *ctx, const char *line), void *ctx);

/* What follows the prefix; NULL if the line does not start with it. */
const char *line_after(const char *line, const char *prefix);

#endif
