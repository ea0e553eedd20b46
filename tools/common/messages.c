/* SPDX-License-Identifier: MIT */
/* Prints messages and untrusted text safely, with colour on a terminal. */
#include "cli.h"

#include <errno.h>
#include <getopt.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *command_name = "pindown";

void cli_set_name(const char *name)
{
    command_name = name;
}

/* The length of the printable UTF-8 character at text, or 0. */
static size_t printable_length(const unsigned char *text)
{
    static const uint32_t smallest[] = {[2] = 0xa0, [3] = 0x800, [4] = 0x10000};
    if (text[0] < 0x80)
        return text[0] >= ' ' && text[0] != 0x7f;
    if (text[0] < 0xc0 || text[0] >= 0xf8)
        return 0;
    const size_t length = text[0] < 0xe0 ? 2 : text[0] < 0xf0 ? 3 : 4;
    uint32_t code = text[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3fU);
    }
    const bool surrogate = code >= 0xd800 && code <= 0xdfff;
    const bool reorders = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
    return code < smallest[length] || code > 0x10ffff || surrogate || reorders ? 0 : length;
}

enum { MAX_ESCAPED = 4 }; /* the length of \xNN, and of the longest UTF-8 character */

/* Moves *text past one character, and returns the length of what it put in out for that. */
static size_t escape_next(const char **text, char out[MAX_ESCAPED + 1])
{
    const size_t length = printable_length((const unsigned char *)*text);
    if (!length)
        return (size_t)sprintf(out, "\\x%02x", (unsigned char)*(*text)++);
    memcpy(out, *text, length);
    *text += length;
    return length;
}

void cli_print_text(FILE *out, const char *text)
{
    for (char escaped[MAX_ESCAPED + 1]; *text;)
        fwrite(escaped, 1, escape_next(&text, escaped), out);
}

char *cli_printable(const char *text)
{
    char *printable = NULL;
    size_t size;
    FILE *const out = open_memstream(&printable, &size);
    if (out) {
        cli_print_text(out, text);
        fclose(out);
    }
    return printable;
}

/*
 * Processes often share stderr, which has no buffer, so a message that is printed in pieces mixes
 * with theirs. Nothing is allocated, since the message may be that memory has run out.
 */
__attribute__((format(printf, 2, 0))) static void print_line(bool suggest_help, const char *format,
                                                             va_list args)
{
    enum { MAX_TEXT = PATH_MAX + 1024, MAX_FRAME = 128 };
    char text[MAX_TEXT], line[MAX_ESCAPED * MAX_TEXT + MAX_FRAME];
    vsnprintf(text, sizeof text, format, args);
    char *end = line + sprintf(line, "%.32s: ", command_name);
    for (const char *at = text; *at;)
        end += escape_next(&at, end);
    *end++ = '\n';
    if (suggest_help)
        end += sprintf(end, "Try '%.32s --help'.\n", command_name);
    fwrite(line, 1, (size_t)(end - line), stderr);
}

void cli_note(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    print_line(false, format, args);
    va_end(args);
}

int cli_error(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    print_line(false, format, args);
    va_end(args);
    return CLI_FAILED;
}

int cli_usage_error(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    print_line(true, format, args);
    va_end(args);
    return CLI_USAGE;
}

void cli_note_if_ipv6_only(const char *address)
{
    static const char any[] = "[::]";
    if (strncmp(address, any, strlen(any)) == 0)
        cli_note("%s answers only IPv6; for IPv4 clients use --listen 0.0.0.0%s", address,
                 address + strlen(any));
}

int cli_option_error(int result, char *const *argv)
{
    const char *const word = argv[optind - 1];
    if (result == ':')
        return cli_usage_error("%s needs a value", word);
    if (!optopt)
        return cli_usage_error("unknown option %s", word);
    /* Inside a group of short options, getopt has not yet moved past that word. */
    const char *const next = argv[optind];
    const bool in_group = next && next[0] == '-' && next[1] != '-' && strchr(next, optopt);
    if (in_group || strncmp(word, "--", 2) != 0)
        return cli_usage_error("unknown option -%c", optopt);
    return cli_usage_error("%.*s takes no value", (int)strcspn(word, "="), word);
}

int cli_finish(int status)
{
    if (fflush(stdout) != 0)
        return cli_error("cannot write to standard output: %s", strerror(errno));
    return ferror(stdout) ? cli_error("cannot write to standard output") : status;
}

bool cli_is_terminal(FILE *out)
{
    const char *const term = getenv("TERM");
    return isatty(fileno(out)) && !(term && strcmp(term, "dumb") == 0);
}

const char *cli_style(FILE *out, enum cli_style style)
{
    static const char *const sequences[] = {
        [CLI_PLAIN] = "\033[0m", [CLI_BOLD] = "\033[1m",   [CLI_DIM] = "\033[2m",
        [CLI_RED] = "\033[31m",  [CLI_GREEN] = "\033[32m", [CLI_YELLOW] = "\033[33m",
    };
    const char *const no_colour = getenv("NO_COLOR");
    return (no_colour && *no_colour) || !cli_is_terminal(out) ? "" : sequences[style];
}
