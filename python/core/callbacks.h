/* SPDX-License-Identifier: MIT */
/* The functions through which the library calls Python. */
#ifndef PYTHON_CALLBACKS_H
#define PYTHON_CALLBACKS_H

#include "state.h"

/* The package's Access type, and its function that logs (level, message). */
extern PyObject *access_type, *log_function;

/* A backend whose ctx is a struct cache, and whose handles are struct registration. */
int callback_pin(void *ctx, const struct pindown_request *req, void **handle);
int callback_unpin(void *ctx, void *handle);

void callback_log(void *ctx, enum pindown_log_level level, const char *message);

#endif
