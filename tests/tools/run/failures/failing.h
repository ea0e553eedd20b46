/* SPDX-License-Identifier: MIT */
/* For the programs whose registrations fail. failing.c has the scenes that suit every device. */
#ifndef TESTS_FAILING_H
#define TESTS_FAILING_H

#include "subject.h"

#include <errno.h>

/* Prints the call's place under the scene's name, and requires the errno that the program gets. */
#define FAILS(error, call) REQUIRE(AT(scene_name, call) == (error))

enum { LOCK_LIMIT_PAGES = 256 };

extern const char *scene_name;

/* Each device defines these. device_pin() registers for writing, and returns 0 or an errno. */
extern const struct scene device_scenes[];
void device_open(void);
int device_pin(void *addr, size_t len);

char *map_pages(size_t count, int protection);

/* Becomes a user who has no other process, and may lock LOCK_LIMIT_PAGES. */
void become_limited_user(void);

#endif
