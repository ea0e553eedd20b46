/* SPDX-License-Identifier: MIT */
#include "get.h"

#include "cache.h"
#include "call.h"
#include "library.h"
#include "reference.h"

#include <errno.h>
#include <stdlib.h>

/* A hit keeps the GIL: to take it back from a busy thread would cost milliseconds. */
PyObject *get_one(PyObject *module, PyObject *args)
{
    (void)module;
    struct cache *self;
    PyObject *owner;
    unsigned long long address, len;
    unsigned access, flags;
    if (!PyArg_ParseTuple(args, "O!KKOII", cache_type, &self, &address, &len, &owner, &access,
                          &flags))
        return NULL;
    struct call call;
    struct pindown_cache *const cache = call_begin(&call, self);
    if (!cache)
        return NULL;
    struct pindown_piece piece = {(void *)(uintptr_t)address, len, NULL};
    struct pindown_request request = {sizeof request, piece.addr, len, access,
                                      flags | PINDOWN_REQUEST_LOOKUP};
    int error =
        flags & PINDOWN_REQUEST_EXACT ? -ENOENT : pindown_get_ex(cache, &request, &piece.ref);
    const bool missed = error == -ENOENT;
    if (missed) {
        request.flags = flags;
        call_allow_threads(&call);
        error = pindown_get_ex(cache, &request, &piece.ref);
    }
    call_end(&call, error);
    return error ? NULL : reference_new(self, piece, owner, missed);
}

struct list {
    size_t count, piece_count;
    struct iovec *elements;
    PyObject **owners; /* borrowed */
    struct pindown_piece *pieces;
};

static bool read_list(PyObject *tuple, struct list *list)
{
    list->piece_count = list->count = (size_t)PyTuple_Size(tuple);
    list->elements = calloc(list->count + 1, sizeof *list->elements);
    list->owners = calloc(list->count + 1, sizeof(PyObject *));
    if (!list->elements || !list->owners)
        return PyErr_NoMemory();
    for (size_t i = 0; i < list->count; i++) {
        unsigned long long address, len;
        int writable;
        if (!PyArg_ParseTuple(PyTuple_GetItem(tuple, (Py_ssize_t)i), "KKpO", &address, &len,
                              &writable, &list->owners[i]))
            return false;
        list->elements[i] = (struct iovec){(void *)(uintptr_t)address, len};
    }
    return true;
}

static bool get_pieces(struct cache *self, struct list *list, unsigned access, unsigned flags)
{
    static __typeof__(pindown_get_list) *get;
    if (!get)
        get = FUNCTION_OF("pindown", pindown_get_list);
    struct call call;
    struct pindown_cache *const cache = get ? call_begin(&call, self) : NULL;
    if (!cache)
        return false;
    call_allow_threads(&call);
    int error;
    size_t room;
    do {
        room = list->piece_count;
        free(list->pieces);
        list->pieces = calloc(room + 1, sizeof *list->pieces);
        error = list->pieces ? get(cache, list->elements, list->count, access, flags, list->pieces,
                                   &list->piece_count)
                             : pindown_fail(-ENOMEM, "no memory for a list");
    } while (error == -ENOBUFS && list->piece_count > room);
    call_end(&call, error);
    return !error;
}

/* Every piece is taken over, even after an error, so that each is put. */
static void make_references(struct cache *self, const struct list *list, PyObject *references)
{
    const struct pindown_piece *piece = list->pieces;
    for (size_t i = 0; i < list->count; i++) {
        for (size_t left = list->elements[i].iov_len; left; left -= piece++->len) {
            PyObject *const reference = reference_new(self, *piece, list->owners[i], false);
            if (reference)
                PyList_Append(references, reference);
            Py_XDECREF(reference);
        }
    }
}

PyObject *get_list(PyObject *module, PyObject *args)
{
    (void)module;
    struct cache *self;
    PyObject *tuple;
    unsigned access, flags;
    if (!PyArg_ParseTuple(args, "O!O!II", cache_type, &self, &PyTuple_Type, &tuple, &access,
                          &flags))
        return NULL;
    struct list list = {0};
    PyObject *references = PyList_New(0);
    if (references && read_list(tuple, &list) && get_pieces(self, &list, access, flags))
        make_references(self, &list, references);
    if (PyErr_Occurred())
        Py_CLEAR(references);
    free(list.elements);
    free(list.owners);
    free(list.pieces);
    return references;
}
