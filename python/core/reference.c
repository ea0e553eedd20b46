/* SPDX-License-Identifier: MIT */
#include "reference.h"

#include "cache.h"
#include "call.h"

struct reference {
    PyObject ob_base;
    struct pindown_piece piece; /* its ref is NULL after the release, and so are the next two */
    struct cache *cache;
    PyObject *owner;
    unsigned generation;
    bool missed;
};

static PyTypeObject *reference_type;

static bool put(struct cache *cache, struct pindown_ref *ref, bool missed)
{
    struct call call;
    call_begin_anyway(&call, cache);
    cache->references--;
    /* A miss may not have been cached. Verbs then deregisters here, which takes a while. */
    if (missed && cache->domain)
        call_allow_threads(&call);
    pindown_put(ref);
    return call_end(&call, 0);
}

static bool release(PyObject *self)
{
    struct reference *const reference = (struct reference *)self;
    const struct reference was = *reference;
    if (!was.piece.ref)
        return true;
    reference->piece.ref = NULL;
    reference->cache = NULL;
    reference->owner = NULL;
    const bool ok = was.generation != generation || put(was.cache, was.piece.ref, was.missed);
    if (was.cache->abandoned)
        finalize_with(cache_abandon, (PyObject *)was.cache);
    Py_DECREF(was.owner);
    Py_DECREF(was.cache);
    return ok;
}

PyObject *reference_new(struct cache *cache, struct pindown_piece piece, PyObject *owner,
                        bool missed)
{
    cache->references++;
    struct reference *const reference = PyObject_GC_New(struct reference, reference_type);
    if (!reference) {
        PyErr_Clear();
        return put(cache, piece.ref, missed) ? PyErr_NoMemory() : NULL;
    }
    reference->piece = piece;
    reference->cache = (struct cache *)Py_NewRef((PyObject *)cache);
    reference->owner = Py_NewRef(owner);
    reference->generation = generation;
    reference->missed = missed;
    PyObject_GC_Track(reference);
    if (!PyErr_Occurred())
        return (PyObject *)reference;
    Py_DECREF(reference);
    return NULL;
}

static const struct pindown_ref *held(PyObject *self)
{
    const struct reference *const reference = (const struct reference *)self;
    if (reference->piece.ref && reference->generation == generation)
        return reference->piece.ref;
    PyErr_SetString(PyExc_ValueError,
                    reference->piece.ref
                        ? "the reference came through a fork, and names the parent's pages"
                        : "the reference has been released");
    return NULL;
}

static PyObject *get_handle(PyObject *self, void *unused)
{
    (void)unused;
    const struct pindown_ref *const ref = held(self);
    if (!ref)
        return NULL;
    const struct cache *const cache = ((const struct reference *)self)->cache;
    if (cache->make_handle)
        return PyObject_CallFunction(cache->make_handle, "N", PyLong_FromVoidPtr(ref->handle));
    return Py_NewRef(((const struct registration *)ref->handle)->handle);
}

static PyObject *get_address(PyObject *self, void *unused)
{
    (void)unused;
    return PyLong_FromVoidPtr(((const struct reference *)self)->piece.addr);
}

static PyObject *get_length(PyObject *self, void *unused)
{
    (void)unused;
    return PyLong_FromSize_t(((const struct reference *)self)->piece.len);
}

static PyObject *get_registered(PyObject *self, void *unused)
{
    (void)unused;
    const struct pindown_ref *const ref = held(self);
    if (!ref)
        return NULL;
    void *address;
    size_t len;
    pindown_ref_range(ref, &address, &len);
    return Py_BuildValue("(Nn)", PyLong_FromVoidPtr(address), (Py_ssize_t)len);
}

static PyObject *get_stale(PyObject *self, void *unused)
{
    (void)unused;
    const struct pindown_ref *const ref = held(self);
    if (!ref)
        return NULL;
    const int stale = pindown_ref_stale(ref);
    return stale < 0 ? Py_NewRef(Py_None) : PyBool_FromLong(stale);
}

static PyObject *get_released(PyObject *self, void *unused)
{
    (void)unused;
    return PyBool_FromLong(!((const struct reference *)self)->piece.ref);
}

static PyObject *release_method(PyObject *self, PyObject *unused)
{
    (void)unused;
    return release(self) ? Py_NewRef(Py_None) : NULL;
}

PyObject *reference_release_all(PyObject *module, PyObject *list)
{
    (void)module;
    PyObject *const references = PySequence_Tuple(list), *raised = NULL;
    if (!references)
        return NULL;
    for (Py_ssize_t i = 0; i < PyTuple_Size(references); i++) {
        PyObject *const each = PyTuple_GetItem(references, i);
        if (Py_IS_TYPE(each, reference_type))
            release(each);
        else
            PyErr_Format(PyExc_TypeError, "%R is not a reference", each);
        keep_exception(&raised, each);
    }
    Py_DECREF(references);
    if (!raised)
        Py_RETURN_NONE;
    restore_exception(raised);
    Py_DECREF(raised);
    return NULL;
}

static PyObject *enter(PyObject *self, PyObject *unused)
{
    (void)unused;
    return held(self) ? Py_NewRef(self) : NULL;
}

static PyObject *represent(PyObject *self)
{
    const struct pindown_piece piece = ((const struct reference *)self)->piece;
    return PyUnicode_FromFormat("<pindown.Reference to %zu bytes at %p%s>", piece.len, piece.addr,
                                piece.ref ? "" : ", released");
}

static void release_and_drop(PyObject *self)
{
    finalize_with(release, self);
    Py_DECREF(self);
}

static void finalize(PyObject *self)
{
    Py_INCREF(self);
    if (!postponed(release_and_drop, self))
        release_and_drop(self);
}

/* One that is still held at exit keeps its memory for good: a device may be using it. */
static int traverse(PyObject *self, visitproc visit, void *arg)
{
    const struct reference *const reference = (const struct reference *)self;
    Py_VISIT(Py_TYPE(self));
    Py_VISIT(reference->cache);
    if (!exiting)
        Py_VISIT(reference->owner);
    return 0;
}

static void dealloc(PyObject *self)
{
    const struct reference *const reference = (const struct reference *)self;
    PyTypeObject *const type = Py_TYPE(self);
    PyObject_GC_UnTrack(self);
    if (reference->piece.ref) {
        if (postponed(dealloc, self))
            return;
        finalize_with(release, self);
        Py_XDECREF((PyObject *)reference->cache);
    }
    PyObject_GC_Del(self);
    Py_DECREF(type);
}

static PyMethodDef methods[] = {
    {"release", release_method, METH_NOARGS,
     "release($self, /)\n--\n\nGive the reference back, from any thread, once the device is done "
     "with it. A second release does nothing."},
    {"__enter__", enter, METH_NOARGS, NULL},
    {"__exit__", release_method, METH_VARARGS, NULL},
    {0}};

static PyGetSetDef properties[] = {
    {"handle", get_handle, NULL, "What register() returned, or for verbs a MemoryRegion.", NULL},
    {"address", get_address, NULL, "The address of the first byte that was asked for.", NULL},
    {"length", get_length, NULL, "The number of bytes that were asked for.", NULL},
    {"registered", get_registered, NULL,
     "The (address, length) of the whole registration, which may be more than was asked for.",
     NULL},
    {"stale", get_stale, NULL,
     "Whether the registration has lost pages since it was made; None if it is not monitored.",
     NULL},
    {"released", get_released, NULL, "Whether the reference has been given back.", NULL},
    {0}};

static PyType_Slot slots[] = {
    {Py_tp_doc, "A hold on a registration, from Cache.get().\n\nIt keeps its buffer alive until "
                "release(), the end of its with block, or its own end."},
    {Py_tp_methods, methods},
    {Py_tp_getset, properties},
    {Py_tp_repr, represent},
    {Py_tp_traverse, traverse},
    {Py_tp_finalize, finalize},
    {Py_tp_dealloc, dealloc},
    {0}};

int reference_type_init(PyObject *module)
{
    static PyType_Spec spec = {"pindown.Reference", sizeof(struct reference), 0,
                               Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    reference_type = (PyTypeObject *)PyType_FromSpec(&spec);
    return reference_type ? PyModule_AddType(module, reference_type) : -1;
}
