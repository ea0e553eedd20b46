/* SPDX-License-Identifier: MIT */
#include "reports.h"

#include "call.h"

#include <errno.h>

static bool set_count(PyObject *dict, const char *name, uint64_t count)
{
    PyObject *const number = PyLong_FromUnsignedLongLong(count);
    const bool ok = number && PyDict_SetItemString(dict, name, number) == 0;
    Py_XDECREF(number);
    return ok;
}

static bool fill_counts(const struct pindown_stats *stats, PyObject *counts, PyObject *uncached)
{
#define COUNT(field) set_count(counts, #field, stats->field)
    if (!(COUNT(hits) && COUNT(misses) && COUNT(fast_hits) && COUNT(slow_hits) &&
          COUNT(evictions) && COUNT(invalidations) && COUNT(merges) && COUNT(pins) &&
          COUNT(unpins) && COUNT(failed_pins) && COUNT(failed_unpins) && COUNT(bytes_registered) &&
          COUNT(regions) && COUNT(bytes_pinned) && COUNT(device_bytes_pinned) &&
          COUNT(max_regions) && COUNT(max_bytes)))
        return false;
    for (unsigned reason = 0; reason < PINDOWN_UNCACHED_SLOTS; reason++) {
        const char *const name = pindown_uncached_name(reason);
        if (name && stats->uncached[reason] && !set_count(uncached, name, stats->uncached[reason]))
            return false;
    }
    return true;
}

PyObject *report_stats(PyObject *self, PyObject *unused)
{
    (void)unused;
    struct pindown_stats stats = {.size = sizeof stats};
    struct call call;
    struct pindown_cache *const cache = call_begin(&call, (struct cache *)self);
    if (!cache || !call_end(&call, pindown_stats(cache, &stats)))
        return NULL;
    PyObject *result = Py_BuildValue("({}{})");
    if (result && !fill_counts(&stats, PyTuple_GetItem(result, 0), PyTuple_GetItem(result, 1)))
        Py_CLEAR(result);
    return result;
}

static int add_entry(void *list, const struct pindown_entry *entry)
{
    struct call *const call = callback_begin();
    PyObject *const item = Py_BuildValue("(NnII)", PyLong_FromVoidPtr(entry->addr),
                                         (Py_ssize_t)entry->len, entry->access, entry->flags);
    const bool ok = item && PyList_Append(list, item) == 0;
    Py_XDECREF(item);
    callback_end(call);
    return ok ? 0 : -ENOMEM;
}

PyObject *report_entries(PyObject *self, PyObject *unused)
{
    (void)unused;
    PyObject *list = PyList_New(0);
    struct call call;
    struct pindown_cache *const cache = list ? call_begin(&call, (struct cache *)self) : NULL;
    if (!cache || !call_end(&call, pindown_list(cache, add_entry, list)))
        Py_CLEAR(list);
    return list;
}

PyObject *report_monitor(PyObject *self, PyObject *unused)
{
    (void)unused;
    struct pindown_monitor_info info = {.size = sizeof info};
    struct call call;
    struct pindown_cache *const cache = call_begin(&call, (struct cache *)self);
    if (!cache || !call_end(&call, pindown_describe(cache, &info)))
        return NULL;
    return Py_BuildValue("(sIN)", pindown_monitor_name(info.monitor), info.uses,
                         PyUnicode_DecodeFSDefault(info.why));
}
