/* SPDX-License-Identifier: MIT */
#include "cache.h"

#include "arenas.h"
#include "call.h"
#include "callbacks.h"
#include "library.h"
#include "reports.h"

#include <errno.h>
#include <pindown/cuda.h>
#include <pindown/verbs.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

PyTypeObject *cache_type;

static LIST_HEAD(, cache) caches;

static int read_options(PyObject *tuple, void *out)
{
    const char *monitor;
    unsigned long long max_bytes, max_regions, max_host_bytes, max_device_bytes;
    unsigned shared;
    int keep_at_fork;
    if (!PyArg_ParseTuple(tuple, "sIKKKKp", &monitor, &shared, &max_bytes, &max_regions,
                          &max_host_bytes, &max_device_bytes, &keep_at_fork))
        return false;
    struct pindown_options *const options = out;
    *options = (struct pindown_options){
        .size = sizeof *options,
        .max_bytes = max_bytes,
        .max_regions = max_regions,
        .max_host_bytes = max_host_bytes,
        .max_device_bytes = max_device_bytes,
        .shared = shared,
        /* libpindown 1.0 needs the first flag to cache a buffer at its first get. */
        .flags = PINDOWN_OPTION_CACHE_FIRST_USE | (keep_at_fork ? PINDOWN_OPTION_KEEP_AT_FORK : 0),
        /* Whoever sets PINDOWN_LOG expects messages on stderr, however logging is set up. */
        .log = getenv("PINDOWN_LOG") ? NULL : callback_log};
    for (const char *name; (name = pindown_monitor_name(options->monitor)); options->monitor++)
        if (strcmp(name, monitor) == 0)
            return true;
    PyErr_Format(PyExc_ValueError, "there is no monitor named %R", PyTuple_GetItem(tuple, 0));
    return false;
}

static struct cache *allocate(void)
{
    struct cache *const cache = (struct cache *)PyType_GenericAlloc(cache_type, 0);
    if (!cache)
        return NULL;
    LIST_INSERT_HEAD(&caches, cache, link);
    if ((cache->arenas = PyDict_New()))
        return cache;
    Py_DECREF(cache);
    return NULL;
}

/* opened is set if the open worked, even if a callback has raised. */
static PyObject *finish_open(struct call *call, int error, struct pindown_cache *opened)
{
    const bool ok = call_end(call, error);
    call->cache->open = opened;
    if (ok)
        return (PyObject *)call->cache;
    Py_DECREF(call->cache);
    return NULL;
}

PyObject *cache_over_callables(PyObject *module, PyObject *args)
{
    (void)module;
    PyObject *register_, *deregister;
    unsigned long long max_len;
    struct pindown_options options;
    if (!PyArg_ParseTuple(args, "OOKO&", &register_, &deregister, &max_len, read_options, &options))
        return NULL;
    struct cache *const cache = allocate();
    if (!cache)
        return NULL;
    cache->register_ = Py_NewRef(register_);
    cache->deregister = Py_NewRef(deregister);
    cache->trim_at_fork = !(options.flags & PINDOWN_OPTION_KEEP_AT_FORK);
    /* Whether an engine works in a forked child is for its register() to say. */
    const struct pindown_backend backend = {.size = sizeof backend,
                                            .pin = callback_pin,
                                            .unpin = callback_unpin,
                                            .max_len = max_len,
                                            .flags = PINDOWN_BACKEND_FORK_SAFE};
    struct call call;
    struct pindown_cache *opened = NULL;
    call_begin_anyway(&call, cache);
    call_allow_threads(&call);
    const int error = pindown_open(&backend, cache, &options, &opened);
    return finish_open(&call, error, opened);
}

PyObject *cache_over_verbs(PyObject *module, PyObject *args)
{
    (void)module;
    PyObject *domain, *make_handle;
    unsigned long long pd;
    struct pindown_options options;
    if (!PyArg_ParseTuple(args, "KOOO&", &pd, &domain, &make_handle, read_options, &options))
        return NULL;
    __auto_type const verbs_open = FUNCTION_OF("pindown-verbs", pindown_verbs_open);
    struct cache *const cache = verbs_open ? allocate() : NULL;
    if (!cache)
        return NULL;
    cache->domain = Py_NewRef(domain);
    cache->make_handle = Py_NewRef(make_handle);
    struct call call;
    struct pindown_cache *opened = NULL;
    call_begin_anyway(&call, cache);
    call_allow_threads(&call);
    const int error = verbs_open((struct ibv_pd *)(uintptr_t)pd, NULL, &options, &opened);
    return finish_open(&call, error, opened);
}

PyObject *cache_list_open(PyObject *module, PyObject *unused)
{
    (void)module, (void)unused;
    PyObject *list = PyList_New(0);
    for (struct cache *cache = LIST_FIRST(&caches); list && cache; cache = LIST_NEXT(cache, link))
        if (cache->open && PyList_Append(list, (PyObject *)cache) < 0)
            Py_CLEAR(list);
    return list;
}

/* Runs one of the library's functions that take only the cache, with no GIL. */
static PyObject *run(PyObject *self, int (*function)(struct pindown_cache *cache))
{
    struct call call;
    struct pindown_cache *const cache = function ? call_begin(&call, (struct cache *)self) : NULL;
    if (!cache)
        return NULL;
    call_allow_threads(&call);
    return call_end(&call, function(cache)) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *attach_cuda(PyObject *self, PyObject *unused)
{
    (void)unused;
    return run(self, FUNCTION_OF("pindown-cuda", pindown_cuda_attach));
}

static PyObject *trim(PyObject *self, PyObject *unused)
{
    (void)unused;
    return run(self, pindown_trim);
}

/* Python cannot run in the library's fork handler, so that serves only verbs caches. */
static PyObject *prepare_fork(PyObject *self, PyObject *unused)
{
    (void)unused;
    struct cache *const cache = (struct cache *)self;
    struct pindown_cache *const open = cache->open;
    if (!open || !cache->trim_at_fork || inside_callback())
        Py_RETURN_NONE;
    struct call call;
    if (!call_begin(&call, cache))
        return NULL;
    call.is_fork_trim = true;
    cache->fork_trims++;
    call_allow_threads(&call);
    return call_end(&call, pindown_trim(open)) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *invalidate(PyObject *self, PyObject *args)
{
    unsigned long long address, len;
    struct call call;
    struct pindown_cache *const cache = PyArg_ParseTuple(args, "KK", &address, &len)
                                            ? call_begin(&call, (struct cache *)self)
                                            : NULL;
    if (!cache)
        return NULL;
    call_allow_threads(&call);
    const int error = pindown_invalidate(cache, (const void *)(uintptr_t)address, len);
    return call_end(&call, error) ? Py_NewRef(Py_None) : NULL;
}

/* The library allows no other call beside a close, so those that come meanwhile find it closed. */
static bool try_to_close(struct cache *cache)
{
    struct pindown_cache *const open = cache->open;
    if (!open)
        return true;
    struct call call;
    call_begin_anyway(&call, cache);
    if (cache->references)
        return call_end(&call, pindown_fail(-EBUSY, "%zu reference%s still held", cache->references,
                                            cache->references == 1 ? " is" : "s are"));
    if (cache->calls > 1)
        return call_end(&call, pindown_fail(-EBUSY, "another call on the cache is under way"));
    cache->open = NULL;
    call_allow_threads(&call);
    const int error = pindown_close(open);
    const bool ok = call_end(&call, error);
    if (error)
        cache->open = open;
    else
        PyDict_Clear(cache->arenas);
    return ok;
}

/* A program cannot know when another thread forks, so the close waits for that trim. */
static PyObject *close_cache(PyObject *self, PyObject *unused)
{
    (void)unused;
    struct cache *const cache = (struct cache *)self;
    while (cache->fork_trims && cache->generation == generation && !inside_callback() && !exiting) {
        PyThreadState *const thread = PyEval_SaveThread();
        usleep(1000);
        PyEval_RestoreThread(thread);
        if (PyErr_CheckSignals() < 0)
            return NULL;
    }
    return try_to_close(cache) ? Py_NewRef(Py_None) : NULL;
}

/* In a cycle of garbage the cache may be finalized before its references. */
bool cache_abandon(PyObject *self)
{
    struct cache *const cache = (struct cache *)self;
    cache->abandoned = true;
    return (cache->generation == generation && (cache->references || cache->calls)) ||
           try_to_close(cache);
}

static void abandon_and_drop(PyObject *self)
{
    finalize_with(cache_abandon, self);
    Py_DECREF(self);
}

static void finalize(PyObject *self)
{
    Py_INCREF(self);
    if (!postponed(abandon_and_drop, self))
        abandon_and_drop(self);
}

/* A cache that is open at exit keeps its handles, arenas and domain: a device may use them. */
static bool outlives_python(const struct cache *cache)
{
    return exiting && cache->open;
}

/* A handle may refer to the engine, and the engine to the cache. */
static int traverse(PyObject *self, visitproc visit, void *arg)
{
    const struct cache *const cache = (const struct cache *)self;
    Py_VISIT(Py_TYPE(self));
    Py_VISIT(cache->register_);
    Py_VISIT(cache->deregister);
    Py_VISIT(cache->make_handle);
    if (outlives_python(cache))
        return 0;
    Py_VISIT(cache->domain);
    Py_VISIT(cache->arenas);
    if (cache->generation != generation)
        return 0;
    for (const struct registration *each = LIST_FIRST(&cache->registrations); each;
         each = LIST_NEXT(each, link))
        Py_VISIT(each->handle);
    return 0;
}

static void destroy(PyObject *self)
{
    struct cache *const cache = (struct cache *)self;
    /* Once the collector has finalized the cache, it may have cleared the callables. */
    if (!cache->abandoned)
        finalize_with(cache_abandon, self);
    Py_XDECREF(cache->register_);
    Py_XDECREF(cache->deregister);
    Py_XDECREF(cache->make_handle);
    if (!outlives_python(cache)) {
        Py_XDECREF(cache->domain);
        Py_XDECREF(cache->arenas);
    }
    PyObject_GC_Del(self);
    Py_DECREF(cache_type);
}

static void dealloc(PyObject *self)
{
    PyObject_GC_UnTrack(self);
    LIST_REMOVE((struct cache *)self, link);
    if (!postponed(destroy, self))
        destroy(self);
}

static PyObject *is_closed(PyObject *self, void *unused)
{
    (void)unused;
    return PyBool_FromLong(!((const struct cache *)self)->open);
}

static PyMethodDef methods[] = {{"attach_cuda", attach_cuda, METH_NOARGS, NULL},
                                {"trim", trim, METH_NOARGS, NULL},
                                {"prepare_fork", prepare_fork, METH_NOARGS, NULL},
                                {"invalidate", invalidate, METH_VARARGS, NULL},
                                {"close", close_cache, METH_NOARGS, NULL},
                                {"add_arena", arenas_add, METH_VARARGS, NULL},
                                {"remove_arena", arenas_remove, METH_O, NULL},
                                {"stats", report_stats, METH_NOARGS, NULL},
                                {"entries", report_entries, METH_NOARGS, NULL},
                                {"describe", report_monitor, METH_NOARGS, NULL},
                                {0}};

static PyGetSetDef properties[] = {{"closed", is_closed, NULL, NULL, NULL}, {0}};

static PyType_Slot slots[] = {{Py_tp_methods, methods},   {Py_tp_getset, properties},
                              {Py_tp_traverse, traverse}, {Py_tp_finalize, finalize},
                              {Py_tp_dealloc, dealloc},   {0}};

int cache_type_init(PyObject *module)
{
    static PyType_Spec spec = {"pindown._core.Cache", sizeof(struct cache), 0,
                               Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    cache_type = (PyTypeObject *)PyType_FromSpec(&spec);
    return cache_type ? PyModule_AddType(module, cache_type) : -1;
}
