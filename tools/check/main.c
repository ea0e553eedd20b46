/* SPDX-License-Identifier: MIT */
/* The entry point of pindown check inside the pindown command, which has only io_uring. */
#include "check.h"
#include "commands.h"

int check_main(int argc, char **argv)
{
    return check_run(argc, argv, NULL);
}
