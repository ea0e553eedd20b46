/* SPDX-License-Identifier: MIT */
/* Runs the pindown command as a user would, with its default options. */
#include "link.h"

#include <err.h>
#include <pindown/fabric.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define PORT "7464"

pid_t commands_serve(const struct route *route)
{
    const pid_t server = process_fork_server();
    if (server)
        return server;
    char address[PINDOWN_ADDRESS_SIZE];
    snprintf(address, sizeof address, "%s:" PORT, route->host);
    execl(PINDOWN_COMMAND, "pindown", "serve", SERVED_FILE, "--listen", address, "--secret-file",
          SECRET_FILE, NULL);
    err(EXIT_FAILURE, PINDOWN_COMMAND);
}

void commands_copy(const struct route *route, enum direction direction)
{
    char address[PINDOWN_ADDRESS_SIZE];
    snprintf(address, sizeof address, "%s:" PORT, route->host);
    execl(PINDOWN_COMMAND, "pindown", direction == WRITE ? "write" : "read", address,
          direction == WRITE ? INPUT_FILE : OUTPUT_FILE, "--secret-file", SECRET_FILE, "--quiet",
          NULL);
    err(EXIT_FAILURE, PINDOWN_COMMAND);
}
