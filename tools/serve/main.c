/* SPDX-License-Identifier: MIT */
/* The helper behind serve, write and read. pindown runs it with the subcommand as argv[0]. */
#include "cli.h"
#include "copy.h"
#include "options.h"
#include "serve.h"

#include <fcntl.h>
#include <signal.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const struct {
    const char *word, *name;
    int (*run)(const struct options *options);
} commands[COMMANDS] = {
    [COMMAND_SERVE] = {"serve", "pindown serve", serve_command},
    [COMMAND_WRITE] = {"write", "pindown write", write_command},
    [COMMAND_READ] = {"read", "pindown read", read_command},
};

/*
 * Opens /dev/null on each closed standard stream. Otherwise the served file could become descriptor
 * 1 or 2, and have messages written into it.
 */
static bool hold_closed_streams(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 &&
            open("/dev/null", fd == STDIN_FILENO ? O_WRONLY : O_RDONLY) != fd)
            return false;
    return true;
}

static int run(enum command command, int argc, char **argv)
{
    cli_set_name(commands[command].name);
    struct options options;
    const int status = options_parse(command, argc, argv, &options);
    if (status != CLI_OK || options.help)
        return status;
    if (sodium_init() < 0)
        return cli_error("libsodium did not start");
    /* Exceeding "ulimit -f" should be an error, like a full disk, and not a fatal signal. */
    signal(SIGXFSZ, SIG_IGN);
    /*
     * By default rxm fills 4,096 receive buffers of 16 KiB, and on verbs locks them. There are few
     * requests at a time, so fewer buffers will do.
     */
    setenv("FI_OFI_RXM_MSG_RX_SIZE", "128", 0);
    return commands[command].run(&options);
}

int main(int argc, char **argv)
{
    if (!hold_closed_streams())
        return CLI_FAILED;
    for (enum command command = 0; argc > 0 && command < COMMANDS; command++)
        if (strcmp(argv[0], commands[command].word) == 0)
            return cli_finish(run(command, argc, argv));
    return cli_usage_error("this is a part of the pindown command: run 'pindown serve'");
}
