/* SPDX-License-Identifier: MIT */
/*
 * Functions that are looked up when they are needed. The extension uses the libpindown that the
 * process has loaded already, since two copies cannot monitor one mapping. That may be version 1.0,
 * so only its functions are linked. The libraries for verbs and CUDA are optional.
 */
#ifndef PYTHON_LIBRARY_H
#define PYTHON_LIBRARY_H

#include "state.h"

/* Returns NULL, and raises pindown.Error, if the function is not there. */
void *library_find(const char *soname, const char *name);

#define FUNCTION_OF(part, name) ((__typeof__(name) *)library_find("lib" part ".so.1", #name))

#endif
