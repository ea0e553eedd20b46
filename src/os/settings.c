/* SPDX-License-Identifier: MIT */
#include "os/settings.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "os/error.h"

/* Not <ctype.h>: the program's locale must not change what a value means. */
static int lower(char c)
{
    return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c;
}

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static const char *skip_space(const char *text)
{
    return text + strspn(text, " \t\r\n");
}

static bool is_word(const char *text, const char *word)
{
    for (text = skip_space(text); *word; text++, word++)
        if (lower(*text) != *word)
            return false;
    return *skip_space(text) == '\0';
}

bool pd_parse_word(const char *text, const char *const *words, uint32_t *index)
{
    for (uint32_t i = 0; words[i]; i++) {
        if (is_word(text, words[i])) {
            *index = i;
            return true;
        }
    }
    return false;
}

static bool parse_unit(const char *text, size_t *unit)
{
    static const char prefixes[] = "kmgt";
    *unit = 1;
    if (is_word(text, "") || is_word(text, "b"))
        return true;
    const char *const prefix = strchr(prefixes, lower(*text));
    if (!prefix)
        return false;
    *unit = (size_t)1 << 10 * (prefix - prefixes + 1);
    return is_word(text + 1, "") || is_word(text + 1, "b") || is_word(text + 1, "ib");
}

bool pd_parse_amount(const char *text, bool bytes, size_t *amount)
{
    if (is_word(text, "unlimited")) {
        *amount = SIZE_MAX;
        return true;
    }
    text = skip_space(text);
    if (!is_digit(*text))
        return false;
    size_t whole = 0, thousandths = 0, unit = 1;
    for (; is_digit(*text); text++)
        if (__builtin_mul_overflow(whole, 10, &whole) ||
            __builtin_add_overflow(whole, *text - '0', &whole))
            return false;
    if (text[0] == '.' && is_digit(text[1])) {
        text++;
        for (size_t place = 100; place && is_digit(*text); place /= 10)
            thousandths += place * (size_t)(*text++ - '0');
    }
    if (bytes ? !parse_unit(skip_space(text), &unit) : !is_word(text, ""))
        return false;
    if ((thousandths && unit == 1) || __builtin_mul_overflow(whole, unit, &whole) ||
        __builtin_add_overflow(whole, thousandths * unit / 1000, &whole) || whole == 0)
        return false;
    *amount = whole;
    return true;
}

/* A set-user-ID program takes no orders from its caller's environment. */
static const char *value_of(const char *variable)
{
    const char *const text = secure_getenv(variable);
    return text && *skip_space(text) ? text : NULL;
}

static int refuse(const char *variable, const char *text, const char *takes)
{
    return pindown_fail(-EINVAL, "%s is \"%.64s\", but takes %s", variable, text, takes);
}

int pd_setting_amount(const char *variable, bool bytes, size_t *amount)
{
    const char *const text = value_of(variable);
    if (!text || pd_parse_amount(text, bytes, amount))
        return 0;
    return refuse(variable, text,
                  bytes ? "a size above 0, such as 512M or 2 GiB, or \"unlimited\""
                        : "a whole number above 0, or \"unlimited\"");
}

int pd_setting_word(const char *variable, const char *const *words, uint32_t *index)
{
    const char *const text = value_of(variable);
    if (!text || pd_parse_word(text, words, index))
        return 0;
    char list[128] = "one of";
    for (size_t i = 0; words[i]; i++) {
        const size_t used = strlen(list);
        snprintf(list + used, sizeof list - used, "%s %s", i ? "," : "", words[i]);
    }
    return refuse(variable, text, list);
}
