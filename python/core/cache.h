/* SPDX-License-Identifier: MIT */
/* _core.Cache: opening, closing, and the calls that take no reference. */
#ifndef PYTHON_CACHE_H
#define PYTHON_CACHE_H

#include "state.h"

extern PyTypeObject *cache_type;

int cache_type_init(PyObject *module);

/* The functions of the module. _core.pyi has their arguments. */
PyObject *cache_over_callables(PyObject *module, PyObject *args);
PyObject *cache_over_verbs(PyObject *module, PyObject *args);
PyObject *cache_list_open(PyObject *module, PyObject *unused);

/* Closes a cache that is garbage, or arranges for that. Returns false if it raises. */
bool cache_abandon(PyObject *self);

#endif
