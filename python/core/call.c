/* SPDX-License-Identifier: MIT */
#include "call.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>

PyObject *error_type;
unsigned generation;
bool exiting;

struct postponed {
    struct postponed *next;
    destructor work;
    PyObject *self;
};

/* NULL while Python runs: a greenlet that is switched out has no stack to point into. */
static _Thread_local struct call *current;
static _Thread_local unsigned callback_depth;
static _Thread_local struct postponed *first_postponed;

static void count_fork(void)
{
    generation++;
    callback_depth = 0;
}

int calls_init(PyObject *module)
{
    if (pthread_atfork(NULL, NULL, count_fork) != 0) {
        PyErr_NoMemory();
        return -1;
    }
    error_type = PyErr_NewExceptionWithDoc(
        "pindown.Error", "An error of the library. errno has its code, and strerror its cause.",
        PyExc_OSError, NULL);
    return PyModule_AddObjectRef(module, "Error", error_type);
}

PyObject *raise_error(int error, const char *message)
{
    PyObject *const args = Py_BuildValue("(iN)", -error, PyUnicode_DecodeFSDefault(message));
    if (args)
        PyErr_SetObject(error_type, args);
    Py_XDECREF(args);
    return NULL;
}

/*
 * A child has none of its parent's threads or registrations. The handles are leaked on purpose:
 * the finalizer of one could end the parent's registration, through a descriptor that both share.
 */
static void adopt(struct cache *cache)
{
    cache->generation = generation;
    cache->calls = cache->fork_trims = cache->references = 0;
    LIST_INIT(&cache->registrations);
}

void call_begin_anyway(struct call *call, struct cache *cache)
{
    if (cache->generation != generation)
        adopt(cache);
    cache->calls++;
    *call = (struct call){.cache = cache, .generation = generation};
    current = call;
}

struct pindown_cache *call_begin(struct call *call, struct cache *cache)
{
    /* The last stage of an exit stops daemon threads where they are. A call could wait for one. */
    if (exiting && cache->calls && !Py_IsInitialized())
        return (void *)raise_error(-ECANCELED, "the interpreter has stopped a call on the cache");
    if (cache->open)
        call_begin_anyway(call, cache);
    else
        PyErr_SetString(PyExc_ValueError, "the cache is closed");
    return cache->open;
}

void call_allow_threads(struct call *call)
{
    call->thread = PyEval_SaveThread();
}

/* The list is detached first, or each call in it would run the rest, one frame deeper. */
static void run_postponed(void)
{
    struct postponed *next = first_postponed;
    first_postponed = NULL;
    while (next) {
        const struct postponed each = *next;
        free(next);
        next = each.next;
        each.work(each.self);
    }
}

bool call_end(struct call *call, int error)
{
    if (call->thread)
        PyEval_RestoreThread(call->thread);
    current = NULL;
    if (call->generation == call->cache->generation) {
        call->cache->calls--;
        call->cache->fork_trims -= call->is_fork_trim;
    }
    PyObject *const exception = call->raised ? call->raised : error ? call->refusal : NULL;
    if (exception)
        restore_exception(exception);
    else if (error)
        raise_error(error, pindown_last_error());
    Py_XDECREF(call->raised);
    Py_XDECREF(call->refusal);
    if (!callback_depth)
        run_postponed();
    return !exception && !error;
}

struct call *callback_begin(void)
{
    struct call *const call = current;
    if (!call)
        return NULL;
    if (call->thread)
        PyEval_RestoreThread(call->thread);
    current = NULL;
    callback_depth++;
    /* A Ctrl-C that is pending would otherwise end the callable before its first line. */
    if (PyErr_CheckSignals() < 0)
        callback_keep_exception(call);
    return call;
}

PyObject *take_exception(void)
{
    PyObject *type, *exception, *traceback;
    PyErr_Fetch(&type, &exception, &traceback);
    PyErr_NormalizeException(&type, &exception, &traceback);
    if (traceback)
        PyException_SetTraceback(exception, traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return exception;
}

void restore_exception(PyObject *exception)
{
    PyErr_Restore(Py_NewRef((PyObject *)Py_TYPE(exception)), Py_NewRef(exception),
                  PyException_GetTraceback(exception));
}

void keep_exception(PyObject **kept, PyObject *source)
{
    if (!PyErr_Occurred())
        return;
    if (*kept && PyErr_ExceptionMatches(PyExc_Exception)) {
        PyErr_WriteUnraisable(source);
        return;
    }
    PyObject *const exception = take_exception();
    if (*kept && *kept != exception)
        PyException_SetContext(exception, Py_NewRef(*kept));
    Py_XDECREF(*kept);
    *kept = exception;
}

void callback_keep_exception(struct call *call)
{
    keep_exception(&call->raised, call->cache->deregister);
}

void callback_end(struct call *call)
{
    callback_keep_exception(call);
    callback_depth -= callback_depth > 0;
    current = call;
    if (call->thread)
        PyEval_SaveThread();
}

bool inside_callback(void)
{
    return callback_depth > 0;
}

bool postponed(destructor work, PyObject *self)
{
    struct postponed *const later = inside_callback() ? malloc(sizeof *later) : NULL;
    if (later) {
        *later = (struct postponed){first_postponed, work, self};
        first_postponed = later;
    }
    return later;
}

void finalize_with(bool (*work)(PyObject *self), PyObject *self)
{
    if (exiting)
        return;
    PyObject *type, *exception, *traceback;
    PyErr_Fetch(&type, &exception, &traceback);
    if (!work(self))
        PyErr_WriteUnraisable(NULL);
    PyErr_Restore(type, exception, traceback);
}
