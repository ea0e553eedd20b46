/* SPDX-License-Identifier: MIT */
/* These drop the whole container if one part is missing, so that a report is never partial. */
#ifndef TOOLS_JSON_PARTS_H
#define TOOLS_JSON_PARTS_H

#include <jansson.h>

static inline json_t *report_json_append(json_t *array, json_t *value)
{
    if (json_array_append_new(array, value) == 0)
        return array;
    json_decref(array);
    return NULL;
}

static inline json_t *report_json_set(json_t *object, const char *key, json_t *value)
{
    if (json_object_set_new(object, key, value) == 0)
        return object;
    json_decref(object);
    return NULL;
}

#endif
