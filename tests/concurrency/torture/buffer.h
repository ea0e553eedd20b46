/* SPDX-License-Identifier: MIT */
/* A buffer that can lose its pages in every way, and is usable again afterwards. */
#ifndef TESTS_TORTURE_BUFFER_H
#define TESTS_TORTURE_BUFFER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { BUFFER_PAGES = 4 };

enum source { FROM_MMAP, FROM_HEAP, FROM_MAPPED_CHUNK, FROM_SYSV, SOURCES };

struct buffer {
    char *pages;
    enum source source;
    void *block; /* what malloc gave */
};

/* A thread's generator, and the calls that it also makes without libc. */
struct dice {
    uint64_t state;
    unsigned raw;
};

unsigned roll(struct dice *dice, unsigned sides);

void buffer_make(struct buffer *buffer, enum source source, struct dice *dice);
void buffer_free(struct buffer *buffer, struct dice *dice);

/* These two leave the addresses mapped throughout. They take buffers from mmap. */
void buffer_discard(struct buffer *buffer, struct dice *dice);
void buffer_map_over(struct buffer *buffer, struct dice *dice);

/* Unmaps one page, and maps it again if it is free. Different threads may make the two calls. */
void page_vacate(char *page, struct dice *dice);
bool page_refill(char *page, struct dice *dice);

/* Any way that suits the buffer. It may move, and come from another source. */
void buffer_release(struct buffer *buffer, struct dice *dice);

#endif
