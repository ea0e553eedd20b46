/* SPDX-License-Identifier: MIT */
/* What the extension keeps for a cache. The interpreter's lock (the GIL) guards all of it. */
#ifndef PYTHON_STATE_H
#define PYTHON_STATE_H

#include <Python.h>

#include <pindown/pindown.h>
#include <stdbool.h>
#include <sys/queue.h>

/* What the library knows as a handle, in a cache over callables. */
struct registration {
    LIST_ENTRY(registration) link;
    PyObject *handle;
};

struct cache {
    PyObject ob_base;
    struct pindown_cache *open;       /* NULL once it is closed, and while it is being closed */
    PyObject *register_, *deregister; /* NULL for verbs */
    PyObject *domain, *make_handle; /* for verbs: what owns the ibv_pd, and what reads an ibv_mr */
    PyObject *arenas;               /* {key: (address of the arena, what owns its memory)} */
    LIST_ENTRY(cache) link;
    bool trim_at_fork;
    bool abandoned; /* it is garbage, and closes when its last reference is released */

    /* A forked child starts these afresh: see adopt() in call.c. */
    unsigned generation;
    size_t calls, references;
    size_t fork_trims; /* those of the calls that a fork has caused */
    LIST_HEAD(, registration) registrations;
};

#endif
