/* SPDX-License-Identifier: MIT */
/* The methods of _core.Cache that tell its state. */
#ifndef PYTHON_REPORTS_H
#define PYTHON_REPORTS_H

#include "state.h"

PyObject *report_stats(PyObject *self, PyObject *unused);
PyObject *report_entries(PyObject *self, PyObject *unused);
PyObject *report_monitor(PyObject *self, PyObject *unused);

#endif
