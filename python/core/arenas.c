/* SPDX-License-Identifier: MIT */
#include "arenas.h"

#include "call.h"
#include "library.h"

/* An arena that was added is recorded even if a callback has raised, so that it can be removed. */
PyObject *arenas_add(PyObject *self, PyObject *args)
{
    PyObject *key, *owner;
    unsigned long long address, len;
    unsigned access, flags;
    if (!PyArg_ParseTuple(args, "OKKOII", &key, &address, &len, &owner, &access, &flags))
        return NULL;
    __auto_type const add = FUNCTION_OF("pindown", pindown_arena_add);
    struct call call;
    struct pindown_cache *const cache = add ? call_begin(&call, (struct cache *)self) : NULL;
    if (!cache)
        return NULL;
    const struct pindown_request request = {sizeof request, (void *)(uintptr_t)address, len, access,
                                            flags};
    struct pindown_arena *arena = NULL;
    call_allow_threads(&call);
    const int error = add(cache, &request, &arena);
    if (!error) {
        callback_begin();
        PyObject *const record = Py_BuildValue("(NO)", PyLong_FromVoidPtr(arena), owner);
        if (record)
            PyDict_SetItem(call.cache->arenas, key, record);
        Py_XDECREF(record);
        callback_end(&call);
    }
    return call_end(&call, error) ? Py_NewRef(Py_None) : NULL;
}

static bool remove_by_key(PyObject *cache_and_key)
{
    struct cache *const cache = (struct cache *)PyTuple_GetItem(cache_and_key, 0);
    PyObject *const key = PyTuple_GetItem(cache_and_key, 1);
    if (!cache->open || !PyDict_GetItem(cache->arenas, key))
        return true;
    __auto_type const remove_arena = FUNCTION_OF("pindown", pindown_arena_remove);
    struct call call;
    if (!remove_arena || !call_begin(&call, cache))
        return false;
    PyObject *const record = Py_NewRef(PyDict_GetItem(cache->arenas, key));
    struct pindown_arena *const arena = PyLong_AsVoidPtr(PyTuple_GetItem(record, 0));
    PyDict_DelItem(cache->arenas, key);
    call_allow_threads(&call);
    const bool ok = call_end(&call, remove_arena(arena));
    Py_DECREF(record);
    return ok;
}

static void remove_and_drop(PyObject *cache_and_key)
{
    finalize_with(remove_by_key, cache_and_key);
    Py_DECREF(cache_and_key);
}

/* A removal waits for any get that is registering the arena again, which may be this thread's. */
PyObject *arenas_remove(PyObject *self, PyObject *key)
{
    PyObject *const cache_and_key = PyTuple_Pack(2, self, key);
    if (!cache_and_key)
        return NULL;
    if (postponed(remove_and_drop, cache_and_key))
        Py_RETURN_NONE;
    const bool ok = remove_by_key(cache_and_key);
    Py_DECREF(cache_and_key);
    return ok ? Py_NewRef(Py_None) : NULL;
}
