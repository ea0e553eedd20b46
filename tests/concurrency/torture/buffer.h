/* SPDX-License-Identifier: MIT */
/* Provides a buffer whose pages can be released by many calls, and that stays usable afterwards. */
#ifndef TESTS_TORTURE_BUFFER_H
#define TESTS_TORTURE_BUFFER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { BUFFER_PAGES = 4 };

enum source { FROM_MMAP, FROM_HEAP, FROM_MAPPED_CHUNK, FROM_SYSV, SOURCES, FROM_PEER, FROM_GPU };

struct buffer {
    char *pages;
    enum source source;
    void *block; /* what malloc() returned */
};

/* A thread's random generator. raw has the RAW_* calls that it sometimes makes without libc. */
struct rng {
    uint64_t state;
    unsigned raw;
};

unsigned random_below(struct rng *rng, unsigned limit);

void buffer_make(struct buffer *buffer, enum source source, struct rng *rng);
void buffer_free(struct buffer *buffer, struct rng *rng);

/* These two leave the addresses mapped throughout. They are for buffers from mmap(). */
void buffer_discard(struct buffer *buffer, struct rng *rng);
void buffer_map_over(struct buffer *buffer, struct rng *rng);

/* Different threads may make these two calls. The second returns false if the page is mapped. */
void page_unmap(char *page, struct rng *rng);
bool page_map_if_free(char *page, struct rng *rng);

/* Releases pages by any call that suits the buffer, which may then move or change its source. */
void buffer_release(struct buffer *buffer, struct rng *rng);

#endif
