/* SPDX-License-Identifier: MIT */
/* Finds the files of this installation, relative to the running program. */
#include "cli.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>

/* The build defines each folder's path from bin/, and the path from libexec/pindown to bin/. */
static const char *const from_bin[] = {
    [CLI_BIN] = ".",
    [CLI_LIB] = BIN_TO_LIB,
    [CLI_LIBEXEC] = BIN_TO_LIBEXEC,
};
static const char *const to_bin[] = {".", LIBEXEC_TO_BIN};

static int own_folder(char folder[PATH_MAX])
{
    /* Without /proc, the name given to execve() serves until the program changes directory. */
    if (!realpath("/proc/self/exe", folder) &&
        !realpath((const char *)getauxval(AT_EXECFN), folder))
        return -errno;
    *strrchr(folder, '/') = '\0';
    return 0;
}

int cli_find_file(enum cli_place place, const char *name, char path[PATH_MAX])
{
    char folder[PATH_MAX];
    const int error = own_folder(folder);
    if (error)
        return error;
    for (size_t i = 0; i < sizeof to_bin / sizeof *to_bin; i++) {
        char guess[PATH_MAX];
        if (snprintf(guess, sizeof guess, "%s/%s/%s/%s", folder, to_bin[i], from_bin[place],
                     name) >= (int)sizeof guess)
            return -ENAMETOOLONG;
        if (realpath(guess, path))
            return 0;
    }
    return -errno;
}
