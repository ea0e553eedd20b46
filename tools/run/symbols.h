/* SPDX-License-Identifier: MIT */
/* Turns an address in a file into functions, files and lines. It is not thread-safe. */
#ifndef RUN_SYMBOLS_H
#define RUN_SYMBOLS_H

#include <jansson.h>
#include <stdint.h>

/* A JSON string that is safe to print, whatever bytes went in. */
json_t *printable(const char *text);

/*
 * Appends the frames at an address, innermost first: there are several where calls were inlined.
 * The address is the file's own, and path is NULL if no file is known.
 */
void symbols_append(json_t *frames, const char *path, uint64_t address);

#endif
