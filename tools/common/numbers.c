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
    return text + strspn(text, " \t");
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
    return errno ? NULL : skip_spaces(end);
}

/* Returns what follows the unit, or NULL on overflow. */
static const char *apply_unit(const char *text, uint64_t *value)
{
    const char *const prefix = *text ? strchr(prefixes, toupper((unsigned char)*text)) : NULL;
    if (prefix) {
        const unsigned shift = 10 * (unsigned)(prefix - prefixes + 1);
        if (*value > UINT64_MAX >> shift)
            return NULL;
        *value <<= shift;
        text += strncasecmp(text + 1, "iB", 2) == 0 ? 2 : 1;
    }
    return skip_spaces(text + (toupper((unsigned char)*text) == 'B'));
}

int cli_parse_count(const char *option, const char *text, uint64_t min, uint64_t max,
                    uint64_t *value)
{
    uint64_t number;
    const char *const rest = read_digits(text, &number);
    if (!rest || *rest || number < min || number > max)
        return cli_usage_error("%s takes a whole number from %" PRIu64 " to %" PRIu64 ", not '%s'",
                               option, min, max, text);
    *value = number;
    return CLI_OK;
}

int cli_parse_size(const char *option, const char *text, uint64_t min, uint64_t max,
                   uint64_t *value)
{
    uint64_t number;
    const char *rest = read_digits(text, &number);
    if (rest)
        rest = apply_unit(rest, &number);
    if (!rest || *rest || number < min || number > max)
        return cli_usage_error("%s takes a size from %s to %s (such as 4096, 64K, 2GiB), not '%s'",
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
