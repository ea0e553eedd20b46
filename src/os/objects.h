/* SPDX-License-Identifier: MIT */
/* The program and the libraries that the loader has mapped. */
#ifndef PD_OS_OBJECTS_H
#define PD_OS_OBJECTS_H

#include <link.h>

#include "os/memory.h"

struct pd_object {
    struct pd_span text;
    struct pd_span properties; /* PT_GNU_PROPERTY */
    const int32_t *functions;  /* the unwinder's sorted table of them; NULL if there is none */
};

struct pd_object pd_object_read(const struct dl_phdr_info *info);
/* The file's name without its folder. It is empty for the program itself. */
const char *pd_object_name(const struct dl_phdr_info *info);
/* Names the object that holds addr; false if none does. Takes the loader's list lock. */
bool pd_object_name_at(uintptr_t addr, char *name, size_t size);
/* The thread-local storage of all objects together. Takes the loader's list lock. */
size_t pd_objects_tls_size(void);

size_t pd_function_count(const struct pd_object *object);
/* The functions are numbered in order of address. */
struct pd_span pd_function_at(const struct pd_object *object, size_t index);
/* How many functions start at or below addr. */
size_t pd_functions_up_to(const struct pd_object *object, uintptr_t addr);

/* glibc's own function of that name, whatever is interposed; or NULL. Takes the loader's lock. */
void *pd_libc_function(const char *name);

#endif
