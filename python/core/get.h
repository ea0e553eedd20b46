/* SPDX-License-Identifier: MIT */
/* The functions of the module that give references. _core.pyi has their arguments. */
#ifndef PYTHON_GET_H
#define PYTHON_GET_H

#include "state.h"

PyObject *get_one(PyObject *module, PyObject *args);
PyObject *get_list(PyObject *module, PyObject *args);

#endif
