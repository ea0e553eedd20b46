/* SPDX-License-Identifier: MIT */
/* What every subcommand shares: messages, terminal output, numbers, and finding installed files. */
#ifndef TOOLS_CLI_H
#define TOOLS_CLI_H

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

enum { CLI_OK, CLI_FAILED, CLI_USAGE };

/* Sets the name that messages start with, such as "pindown check". */
void cli_set_name(const char *name);

/*
 * These print one line on stderr, escaped as by cli_print_text(), in one write. cli_error() returns
 * CLI_FAILED, and cli_usage_error() returns CLI_USAGE.
 */
int cli_error(const char *format, ...) __attribute__((format(printf, 1, 2)));
int cli_usage_error(const char *format, ...) __attribute__((format(printf, 1, 2)));
void cli_note(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Notes that a server at [::] takes no IPv4 clients, unlike most servers. */
void cli_note_if_ipv6_only(const char *address);

/* The usage error for a '?' or ':' from getopt_long(), whose short options start with ':'. */
int cli_option_error(int result, char *const *argv);

/* Flushes stdout. Returns status, or CLI_FAILED with a message if output was lost. */
int cli_finish(int status);

/* Prints untrusted text. Control characters and bytes that are not UTF-8 become \xNN. */
void cli_print_text(FILE *out, const char *text);
/* The same into a string, which the caller frees. NULL if there is no memory. */
char *cli_printable(const char *text);

/* Whether out is a terminal that can redraw a line. */
bool cli_is_terminal(FILE *out);

enum cli_style { CLI_PLAIN, CLI_BOLD, CLI_DIM, CLI_RED, CLI_GREEN, CLI_YELLOW };

/* The escape sequence for a style; "" off a terminal or under NO_COLOR. */
const char *cli_style(FILE *out, enum cli_style style);

/*
 * A size may end in K, M, G or T (powers of 1024), with "B" or "iB" or neither. With such a unit it
 * may have a fraction, and is rounded down to a whole byte, as in the PINDOWN_ variables.
 */
bool cli_read_size(const char *text, uint64_t *value);

/*
 * These parse the value of an option, from min to max. They return CLI_OK, or print a usage error
 * that names the option.
 */
int cli_parse_count(const char *option, const char *text, uint64_t min, uint64_t max,
                    uint64_t *value);
int cli_parse_size(const char *option, const char *text, uint64_t min, uint64_t max,
                   uint64_t *value);

struct cli_size_text {
    char text[24];
};

/* Formats a size as in "512 B", "8 MiB" or "1.5 GiB". */
struct cli_size_text cli_format_size(uint64_t bytes);

/*
 * Finds a file of this installation or build tree from the running program's own path, whether
 * that is the command or a helper. Returns 0 or a negative errno, and prints nothing.
 */
enum cli_place { CLI_BIN, CLI_LIB, CLI_LIBEXEC /* libexec/pindown */ };
int cli_find_file(enum cli_place place, const char *name, char path[PATH_MAX]);

#endif
