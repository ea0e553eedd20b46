/* SPDX-License-Identifier: MIT */
/* pindown.Reference: it holds a registration, and the object whose memory that is. */
#ifndef PYTHON_REFERENCE_H
#define PYTHON_REFERENCE_H

#include "state.h"

int reference_type_init(PyObject *module);

/*
 * Takes over a piece's ref. If it cannot, it puts it and raises. An exception may be set already.
 * It is kept, and the result is then NULL too.
 */
PyObject *reference_new(struct cache *cache, struct pindown_piece piece, PyObject *owner,
                        bool missed);

/* A function of the module. It goes on after an exception. */
PyObject *reference_release_all(PyObject *module, PyObject *list);

#endif
