/* SPDX-License-Identifier: MIT */
/* The methods of _core.Cache that add and remove arenas. */
#ifndef PYTHON_ARENAS_H
#define PYTHON_ARENAS_H

#include "state.h"

PyObject *arenas_add(PyObject *self, PyObject *args);
PyObject *arenas_remove(PyObject *self, PyObject *key);

#endif
