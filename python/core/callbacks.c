/* SPDX-License-Identifier: MIT */
#include "callbacks.h"

#include "call.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

PyObject *access_type, *log_function;

static int errno_of(PyObject *exception)
{
    if (PyErr_GivenExceptionMatches(exception, PyExc_MemoryError))
        return ENOMEM;
    PyObject *const number = PyObject_GetAttrString(exception, "errno");
    const long value = number ? PyLong_AsLong(number) : 0;
    Py_XDECREF(number);
    PyErr_Clear();
    return value > 0 && value < 4096 ? (int)value : ECANCELED;
}

/* After the device's own errors the cache may evict, or ask for less, and then try again. */
static int pin_error(struct call *call)
{
    if (!PyErr_Occurred() ||
        !(PyErr_ExceptionMatches(PyExc_OSError) || PyErr_ExceptionMatches(PyExc_MemoryError)))
        return -ECANCELED;
    PyObject *const exception = take_exception();
    Py_XDECREF(call->refusal);
    call->refusal = exception;
    return -errno_of(exception);
}

static PyObject *call_register(struct call *call, const struct pindown_request *req)
{
    enum { ON_DEVICE = 16 }; /* Access.ON_DEVICE */
    const unsigned bits = req->access | (req->flags & PINDOWN_REQUEST_DEVICE ? ON_DEVICE : 0);
    PyObject *const access = call->raised ? NULL : PyObject_CallFunction(access_type, "I", bits);
    if (!access)
        return NULL;
    PyObject *const handle = PyObject_CallFunction(call->cache->register_, "KnO",
                                                   (unsigned long long)(uintptr_t)req->addr,
                                                   (Py_ssize_t)req->len, access);
    Py_DECREF(access);
    return handle;
}

/* The backend has no flag that lets another cache's calls, or a fork, run these two. */
int callback_pin(void *ctx, const struct pindown_request *req, void **handle)
{
    struct cache *const cache = ctx;
    struct registration *const registration = malloc(sizeof *registration);
    if (!registration)
        return -ENOMEM;
    struct call *const call = callback_begin();
    registration->handle = call_register(call, req);
    const int error = registration->handle ? 0 : pin_error(call);
    if (!error) {
        LIST_INSERT_HEAD(&cache->registrations, registration, link);
        Py_CLEAR(call->refusal);
    }
    callback_end(call);
    if (error) {
        free(registration);
        return pindown_fail(error, "register() raised an exception");
    }
    *handle = registration;
    return 0;
}

/* This never fails: a retry could deregister a handle that the engine has given out again. */
int callback_unpin(void *ctx, void *handle)
{
    const struct cache *const cache = ctx;
    struct registration *const registration = handle;
    struct call *const call = callback_begin();
    LIST_REMOVE(registration, link);
    Py_XDECREF(PyObject_CallFunctionObjArgs(cache->deregister, registration->handle, NULL));
    callback_keep_exception(call);
    Py_DECREF(registration->handle);
    callback_end(call);
    free(registration);
    return 0;
}

/* C code elsewhere in the process can make a verbs cache log, on a thread that may not wait. */
void callback_log(void *ctx, enum pindown_log_level level, const char *message)
{
    (void)ctx;
    /* The error of a call becomes an exception, which may well be handled. */
    if (strcmp(message, pindown_last_error()) == 0)
        return;
    struct call *const call = callback_begin();
    if (!call) {
        fprintf(stderr, "pindown: %s\n", message);
        return;
    }
    Py_XDECREF(
        PyObject_CallFunction(log_function, "iN", (int)level, PyUnicode_DecodeFSDefault(message)));
    callback_end(call);
}
