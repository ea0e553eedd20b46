/* SPDX-License-Identifier: MIT */
/* pindown check --device is a program of its own, so that the command needs no libibverbs. */
#include "check.h"
#include "cli.h"
#include "device_verbs.h"

int main(int argc, char **argv)
{
    cli_set_name("pindown check");
    return cli_finish(check_run(argc, argv, device_open_verbs));
}
