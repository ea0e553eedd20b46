/* SPDX-License-Identifier: MIT */
/* pindown._core: the part of the Python package that must be C. It uses only the stable ABI. */
#include "cache.h"
#include "call.h"
#include "callbacks.h"
#include "get.h"
#include "reference.h"

static PyObject *set_up(PyObject *module, PyObject *args)
{
    (void)module;
    if (!PyArg_ParseTuple(args, "OO", &access_type, &log_function))
        return NULL;
    Py_INCREF(access_type);
    Py_INCREF(log_function);
    Py_RETURN_NONE;
}

static PyObject *begin_exit(PyObject *module, PyObject *unused)
{
    (void)module, (void)unused;
    exiting = true;
    Py_RETURN_NONE;
}

static PyObject *address_of(PyObject *module, PyObject *view)
{
    (void)module;
    Py_buffer buffer;
    if (PyObject_GetBuffer(view, &buffer, PyBUF_STRIDES) < 0)
        return NULL;
    PyObject *const address = PyLong_FromVoidPtr(buffer.buf);
    PyBuffer_Release(&buffer);
    return address;
}

static PyMethodDef functions[] = {{"set_up", set_up, METH_VARARGS, NULL},
                                  {"begin_exit", begin_exit, METH_NOARGS, NULL},
                                  {"address_of", address_of, METH_O, NULL},
                                  {"over_callables", cache_over_callables, METH_VARARGS, NULL},
                                  {"over_verbs", cache_over_verbs, METH_VARARGS, NULL},
                                  {"open_caches", cache_list_open, METH_NOARGS, NULL},
                                  {"get", get_one, METH_VARARGS, NULL},
                                  {"get_list", get_list, METH_VARARGS, NULL},
                                  {"release_all", reference_release_all, METH_O, NULL},
                                  {0}};

PyMODINIT_FUNC PyInit__core(void);

PyMODINIT_FUNC PyInit__core(void)
{
    static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "pindown._core",
                                            .m_size = -1, .m_methods = functions};
    PyObject *module = PyModule_Create(&definition);
    if (module &&
        (calls_init(module) < 0 || cache_type_init(module) < 0 || reference_type_init(module) < 0 ||
         PyModule_AddStringConstant(module, "VERSION", PINDOWN_VERSION) < 0 ||
         PyModule_AddStringConstant(module, "LIBRARY_VERSION", pindown_version()) < 0))
        Py_CLEAR(module);
    return module;
}
