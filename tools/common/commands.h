/* SPDX-License-Identifier: MIT */
/* The built-in subcommands. argv[0] is the subcommand's name; the result is the exit status. */
#ifndef TOOLS_COMMANDS_H
#define TOOLS_COMMANDS_H

/* They are weak, since a build leaves out a subcommand whose libraries it lacks. */
__attribute__((weak)) int check_main(int argc, char **argv);
__attribute__((weak)) int run_main(int argc, char **argv);
__attribute__((weak)) int stat_main(int argc, char **argv);

#endif
