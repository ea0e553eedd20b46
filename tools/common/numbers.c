/* SPDX-License-Identifier: MIT */
/* Parses the counts and sizes of a command line, and formats sizes. */
#include "cli.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const char prefixes[] = "KMGTPE";

static const char *skip_spaces(const char *text)
{
    return text + strspn(text, " \t\r\n");
}

/* Returns what follows the digits, or NULL if there are none or they overflow. */
static const char *read_digits(const char *text, uint64_t *value)
{
    text = skip_spaces(text);
    if (!isdigit((unsigned char)*text))
        return NULL;
    char *end;
    errno = 0;
    *value = strtoull(text, &end, 10);
    return errno ? NULL : end;
}

/* Returns what follows the unit, which is 1 if there is none. */
static const char *read_unit(const char *text, uint64_t *unit)
{
    const char *const prefix = *text ? strchr(prefixes, toupper((unsigned char)*text)) : NULL;
    *unit = prefix ? UINT64_C(1) << 10 * (prefix - prefixes + 1) : 1;
    if (prefix)
        text += strncasecmp(text + 1, "iB", 2) == 0 ? 2 : 1;
    return text + (toupper((unsigned char)*text) == 'B');
}

bool cli_read_size(const char *text, uint64_t *value)
{
    uint64_t whole, unit, fraction = 0;
    const char *const point = read_digits(text, &whole);
    if (!point)
        return false;
    const size_t decimals = *point == '.' ? strspn(point + 1, "0123456789") : 0;
    const char *const rest = read_unit(skip_spaces(decimals ? point + 1 + decimals : point), &unit);
    /* A point needs a unit, since 4.000 is four thousand to many people. */
    if (*skip_spaces(rest) || (decimals && unit == 1) || whole > UINT64_MAX / unit)
        return false;
    /* Going from the last digit to the first rounds down exactly, which a double would not. */
    for (size_t i = decimals; i > 0; i--)
        fraction = ((uint64_t)(point[i] - '0') * unit + fraction) / 10;
    *value = whole * unit + fraction;
    return true;
}

int cli_parse_count(const char *option, const char *text, uint64_t min, uint64_t max,
                    uint64_t *value)
{
    uint64_t number;
    const char *const rest = read_digits(text, &number);
    if (!rest || *skip_spaces(rest) || number < min || number > max)
        return cli_usage_error("%s takes a whole number from %" PRIu64 " to %" PRIu64 ", not '%s'",
                               option, min, max, text);
    *value = number;
    return CLI_OK;
}

int cli_parse_size(const char *option, const char *text, uint64_t min, uint64_t max,
                   uint64_t *value)
{
    uint64_t number;
    if (!cli_read_size(text, &number) || number < min || number > max)
        return cli_usage_error("%s takes a size from %s to %s (such as 4096, 64K, 1.5G), not '%s'",
                               option, cli_format_size(min).text, cli_format_size(max).text, text);
    *value = number;
    return CLI_OK;
}

struct cli_size_text cli_format_size(uint64_t bytes)
{
    struct cli_size_text size;
    unsigned power = 0;
    for (uint64_t rest = bytes; rest >= 1024; rest >>= 10)
        power++;
    const uint64_t unit = UINT64_C(1) << 10 * power;
    if (power == 0)
        snprintf(size.text, sizeof size.text, "%" PRIu64 " B", bytes);
    else
        snprintf(size.text, sizeof size.text, "%.*f %ciB", bytes % unit != 0,
                 (double)bytes / (double)unit, prefixes[power - 1]);
    return size;
}
