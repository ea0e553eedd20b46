/* SPDX-License-Identifier: MIT */
/* The parts that all of the check's reports in JSON have. */
#ifndef CHECK_JSON_H
#define CHECK_JSON_H

#include "json_parts.h"

/* The object with the version, and the result that this exit status stands for. */
json_t *report_json_new(int status);
/* Empty text becomes null. In text that is not UTF-8, each byte outside ASCII becomes '?'. */
json_t *report_json_text(const char *text);
/* Prints and frees it. Returns CLI_OK, or for NULL, CLI_FAILED. */
int report_json_print(json_t *root);

#endif
