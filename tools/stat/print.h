/* SPDX-License-Identifier: MIT */
/* Prints a sample on stdout. */
#ifndef STAT_PRINT_H
#define STAT_PRINT_H

#include "sample.h"

void stat_print_text(const struct sample *sample);
/* Returns CLI_OK, or prints an error. */
int stat_print_json(const struct sample *sample, bool on_one_line);

#endif
