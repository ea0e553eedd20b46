/* SPDX-License-Identifier: MIT */
/*
 * The process's mappings as /proc lists them. The tests read that list without the library's
 * parser, so that a bug there cannot hide itself. Nothing here allocates, since an allocation could
 * add a mapping.
 */
#ifndef TESTS_MAPPINGS_H
#define TESTS_MAPPINGS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct mapping {
    uintptr_t start, end;
    char permissions[5]; /* such as "rw-p" */
};

size_t count_mappings(void);
size_t count_mappings_that(bool (*match)(const struct mapping *mapping));

#endif
