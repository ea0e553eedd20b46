/* SPDX-License-Identifier: MIT */
/* The pindown command: runs a built-in subcommand, or executes the helper program that has it. */
#include "cli.h"
#include "commands.h"

#include <pindown/pindown.h>

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct command {
    const char *name, *summary;
    int (*run)(int argc, char **argv);
    const char *helper; /* in libexec/pindown; it gets the subcommand's name as argv[0] */
    const char *needs;  /* the libraries without which a build leaves it out */
};

static const struct command commands[] = {
    {"check", "show which monitors notice replaced pages here, in each scenario", check_main, NULL,
     "liburing and jansson"},
    {"run", "find stale registrations in an unchanged program", run_main, NULL,
     "libibverbs, liburing, libdw and jansson"},
    {"stat", "show the caches of a running process", stat_main, NULL, "jansson"},
    {"serve", "expose a file for remote reads and durable writes", NULL, "pindown-serve",
     "libfabric, libsodium and libpmem"},
    {"write", "write to a served file", NULL, "pindown-serve", "libfabric, libsodium and libpmem"},
    {"read", "read from a served file", NULL, "pindown-serve", "libfabric, libsodium and libpmem"},
    {"stress", "run a scripted stress test of a libfabric provider", NULL, "pindown-stress",
     "libfabric and jansson"},
};
enum { COMMANDS = sizeof commands / sizeof *commands };

static void print_help(FILE *out)
{
    fputs("Usage: pindown COMMAND [OPTION]...\n"
          "Tools for registered (pinned) memory.\n\n"
          "Commands:\n",
          out);
    for (size_t i = 0; i < COMMANDS; i++)
        fprintf(out, "  %-8s%s\n", commands[i].name, commands[i].summary);
    fputs("\nOptions:\n"
          "  -h, --help     show this text; after a command, show that command's\n"
          "  -V, --version  show the version\n\n"
          "Examples:\n"
          "  pindown check\n"
          "  pindown run -- ./my-rdma-program\n\n"
          "Exit status: 0 on success, 1 on failure, 2 for a wrong command line.\n",
          out);
}

static bool asks_for_version(const char *word)
{
    return word && (strcmp(word, "--version") == 0 || strcmp(word, "-V") == 0);
}

static int print_version(void)
{
    puts("pindown " PINDOWN_VERSION);
    return cli_finish(CLI_OK);
}

static int left_out(const struct command *command)
{
    return cli_error("not part of this installation; build pindown with %s", command->needs);
}

static int exec_helper(const struct command *command, char **argv)
{
    char path[PATH_MAX];
    const int error = cli_find_file(CLI_LIBEXEC, command->helper, path);
    if (error == -ENOENT)
        return left_out(command);
    if (error)
        return cli_error("cannot find %s: %s", command->helper, strerror(-error));
    /*
     * Without this, libraries under libfabric install handlers for SIGINT, SIGTERM and the fault
     * signals as they load.
     */
    setenv("IPATH_NO_BACKTRACE", "1", 0);
    execv(path, argv);
    return cli_error("cannot run %s: %s", path, strerror(errno));
}

static int dispatch(int argc, char **argv)
{
    static char name[32];
    for (const struct command *command = commands; command < commands + COMMANDS; command++) {
        if (strcmp(argv[0], command->name) != 0)
            continue;
        snprintf(name, sizeof name, "pindown %s", command->name);
        cli_set_name(name);
        if (asks_for_version(argv[1]))
            return print_version();
        if (command->helper)
            return exec_helper(command, argv);
        return command->run ? cli_finish(command->run(argc, argv)) : left_out(command);
    }
    return cli_usage_error("unknown %s '%s'", argv[0][0] == '-' ? "option" : "command", argv[0]);
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        print_help(stderr);
        return CLI_USAGE;
    }
    const char *const word = argv[1];
    if (strcmp(word, "help") == 0 && argc > 2)
        return dispatch(2, (char *[]){argv[2], "--help", NULL});
    if (strcmp(word, "help") == 0 || strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0) {
        print_help(stdout);
        return cli_finish(CLI_OK);
    }
    return asks_for_version(word) ? print_version() : dispatch(argc - 1, argv + 1);
}
