/* SPDX-License-Identifier: MIT */
/* The command lines of serve, write and read. */
#ifndef SERVE_OPTIONS_H
#define SERVE_OPTIONS_H

#include <stdbool.h>
#include <stdint.h>

enum command { COMMAND_SERVE, COMMAND_WRITE, COMMAND_READ, COMMANDS };

struct options {
    const char *address;
    const char *file; /* NULL: standard input or output */
    const char *secret_file, *provider;
    uint64_t offset, length;
    int timeout_ms, connect_ms;
    bool has_length, read_only, quiet, help;
};

/* Returns an exit status. For --help it prints the text and sets options->help. */
int options_parse(enum command command, int argc, char **argv, struct options *options);

#endif
