/* SPDX-License-Identifier: MIT */
#include "check.h"
#include "commands.h"

int check_main(int argc, char **argv)
{
    return check_run(argc, argv, NULL);
}
