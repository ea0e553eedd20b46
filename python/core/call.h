/* SPDX-License-Identifier: MIT */
/*
 * A call into the library, which may call back into Python. Callbacks cannot raise through C, so
 * the call keeps their exceptions until it ends.
 *
 * A call that can wait for another thread's pin or unpin must let go of the GIL, which that thread
 * needs. A lookup and a put never wait for one, and keep it.
 */
#ifndef PYTHON_CALL_H
#define PYTHON_CALL_H

#include "state.h"

struct call {
    struct cache *cache;
    unsigned generation;
    bool is_fork_trim;     /* it counts in cache.fork_trims */
    PyThreadState *thread; /* set while the GIL is let go */
    PyObject *raised;      /* the first exception, which the call raises whatever its result */
    PyObject *refusal;     /* one of register's that is forgotten if another try succeeds */
};

extern PyObject *error_type;

/* Counts the forks that led to this process. */
extern unsigned generation;

/* Set as the interpreter exits. An engine may be gone by then, so finalizers leave it alone. */
extern bool exiting;

int calls_init(PyObject *module);

/* Raises pindown.Error, and returns NULL. */
PyObject *raise_error(int error, const char *message);

/* Returns the open cache, or raises. The call has begun only in the first case. */
struct pindown_cache *call_begin(struct call *call, struct cache *cache);
/* For a cache that need not be open. */
void call_begin_anyway(struct call *call, struct cache *cache);
void call_allow_threads(struct call *call);
/* Takes the GIL back. Given the library's result, it returns true or raises. */
bool call_end(struct call *call, int error);

/* Returns the call, with the GIL; or NULL if it was not Python that called the library. */
struct call *callback_begin(void);
/* Keeps any exception that is set, as the call's "raised". */
void callback_keep_exception(struct call *call);
void callback_end(struct call *call);

/* Takes the exception that is set, with its traceback. */
PyObject *take_exception(void);
void restore_exception(PyObject *exception);

/*
 * Takes any exception that is set. Only one can be raised: the first, unless a request to stop,
 * such as Ctrl-C, follows. The others are reported as unraisable in source.
 */
void keep_exception(PyObject **kept, PyObject *source);

bool inside_callback(void);

/*
 * The collector can run inside a callable, which may hold a lock that deregister() needs. So there
 * this returns true, and leaves work(self) to the end of the call. It takes no reference to self.
 */
bool postponed(destructor work, PyObject *self);

/* Runs a finalizer's work, and reports its exception without disturbing one that is under way. */
void finalize_with(bool (*work)(PyObject *self), PyObject *self);

#endif
