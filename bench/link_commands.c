/* SPDX-License-Identifier: MIT */
/* Runs the pindown command as a user would, with its default options, and bench-link-bare. */
#include "link.h"

#include <err.h>
#include <stdlib.h>
#include <unistd.h>

pid_t commands_serve(const struct route *route)
{
    const pid_t server = process_fork_server();
    if (server)
        return server;
    execl(PINDOWN_COMMAND, "pindown", "serve", SERVED_FILE, "--listen", route->address,
          "--secret-file", SECRET_FILE, NULL);
    err(EXIT_FAILURE, PINDOWN_COMMAND);
}

void commands_copy(const struct route *route, enum direction direction)
{
    execl(PINDOWN_COMMAND, "pindown", direction == WRITE ? "write" : "read", route->address,
          direction == WRITE ? INPUT_FILE : OUTPUT_FILE, "--secret-file", SECRET_FILE, "--quiet",
          NULL);
    err(EXIT_FAILURE, PINDOWN_COMMAND);
}

pid_t bare_serve(const struct route *route)
{
    const pid_t server = process_fork_server();
    if (server)
        return server;
    execl(BARE_COMMAND, BARE_COMMAND, "serve", route->host, NULL);
    err(EXIT_FAILURE, BARE_COMMAND);
}

void bare_copy(const struct route *route, enum direction direction)
{
    execl(BARE_COMMAND, BARE_COMMAND, direction == WRITE ? "write" : "read", route->host, NULL);
    err(EXIT_FAILURE, BARE_COMMAND);
}
