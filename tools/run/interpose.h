/* SPDX-License-Identifier: MIT */
/* Wraps another library's functions, whether the program links to them or uses dlsym(). */
#ifndef RUN_INTERPOSE_H
#define RUN_INTERPOSE_H

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>

#define INTERPOSED __attribute__((visibility("default")))

struct interposed {
    const char *name;
    void *wrapper;
    void *_Atomic real;
    _Atomic unsigned long long
        absent_at; /* the loader's count of loads when a search last failed */
};

/*
 * Declares the wrapper for a function, which is exported under that function's name. The linker
 * gathers the entries in one section, for dlsym() to search.
 */
#define INTERPOSE(result, name, ...)                                                               \
    static result wrap_##name(__VA_ARGS__);                                                        \
    INTERPOSED result export_##name(__VA_ARGS__) __asm__(#name)                                    \
        __attribute__((alias("wrap_" #name)));                                                     \
    static struct interposed entry_##name                                                          \
        __attribute__((used, section("interposed"), aligned(sizeof(void *)))) = {                  \
            #name, (void *)wrap_##name, NULL, 0};                                                  \
    static result wrap_##name(__VA_ARGS__)

/* The function behind a wrapper; NULL if no loaded library has it. */
#define REAL(name) ((__typeof__(&wrap_##name))interpose_real(&entry_##name))
void *interpose_real(struct interposed *entry);

/* The same for a function of the C library. It takes no lock, so it is safe after fork(). */
#define REAL_IN_LIBC(name) ((__typeof__(&wrap_##name))interpose_real_in_libc(&entry_##name))
void *interpose_real_in_libc(struct interposed *entry);

/* For functions that return a negative errno. */
#define CALL_REAL(name, ...) (REAL(name) ? REAL(name)(__VA_ARGS__) : -ENOSYS)

#endif
