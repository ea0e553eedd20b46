/* SPDX-License-Identifier: MIT */
/* The PINDOWN_ variables. Letter case and spaces around a value do not matter. */
#ifndef PD_OS_SETTINGS_H
#define PD_OS_SETTINGS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A number above 0, with a binary unit if it counts bytes, or "unlimited" for SIZE_MAX. */
bool pd_parse_amount(const char *text, bool bytes, size_t *amount);
/* The index of text in a list that ends with NULL. */
bool pd_parse_word(const char *text, const char *const *words, uint32_t *index);

/* Each leaves its output alone if the variable is unset or blank. A bad value gives -EINVAL. */
int pd_setting_amount(const char *variable, bool bytes, size_t *amount);
int pd_setting_word(const char *variable, const char *const *words, uint32_t *index);

#endif
