/* SPDX-License-Identifier: MIT */
/* For the programs that the tests trace. They know nothing of pindown. */
#ifndef TESTS_SUBJECT_H
#define TESTS_SUBJECT_H

#include <stdbool.h>
#include <stddef.h>

enum { SUBJECT_SKIP = 77, PAGE_COUNT = 4 };

#define REQUIRE(condition) ((condition) ? (void)0 : subject_fail(__FILE__, __LINE__, #condition))

/* Prints "ROLE FILE LINE", the place that the report's stack for that role must show. */
#define AT(role, call) (subject_place(role, __FILE__, __LINE__), (call))

struct scene {
    const char *name;
    void (*play)(void);
};

_Noreturn void subject_fail(const char *file, int line, const char *condition);
_Noreturn void subject_skip(const char *why);
void subject_place(const char *role, const char *file, int line);

/* Prints "device old" or "device new": what was really moved. */
void subject_saw(bool new_bytes);

/* Plays the scene with a name, from a list that ends with a NULL name. */
void subject_play(const struct scene *scenes, const char *name);

size_t page_bytes(void);
size_t buffer_bytes(void); /* PAGE_COUNT pages */

/* Maps a buffer, at exactly this address unless it is NULL. */
char *map_buffer(void *addr);

/* Gives a buffer new pages. */
void discard(char *buffer);

#endif
