/* SPDX-License-Identifier: MIT */
#include "library.h"

#include "call.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>

/* The handle is never closed: pindown's libraries cannot be unloaded. */
void *library_find(const char *soname, const char *name)
{
    void *const library = dlopen(soname, RTLD_NOW);
    void *const function = library ? dlsym(library, name) : NULL;
    if (function)
        return function;
    const char *const left_out =
        ". The package has verbs only if libibverbs-dev was installed when "
        "it was built, and CUDA only if cuda.h was found";
    char message[1024];
    snprintf(message, sizeof message,
             "%s() is not available, with libpindown %s in this process: %s%s", name,
             pindown_version(), dlerror(), library ? "" : left_out);
    return raise_error(-ENOSYS, message);
}
