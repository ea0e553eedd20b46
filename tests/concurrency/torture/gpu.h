/* SPDX-License-Identifier: MIT */
/*
 * A device's memory for the torture. Each page is a piece, whose replacement no monitor sees. The
 * pages are a memfd's, so io_uring can really pin them.
 */
#ifndef TESTS_TORTURE_GPU_H
#define TESTS_TORTURE_GPU_H

#include "buffer.h"

#include <pindown/adapter.h>

/* Each buffer is on a device of its own, and the first is PINDOWN_MEMORY_REVOCABLE. */
enum { GPU_BUFFERS = 2 };

struct gpu {
    int fd;
    char *pages;
    bool one_id; /* a fault: it gives each buffer as one piece, with the id of its first page */
    _Atomic uint64_t ids[GPU_BUFFERS * BUFFER_PAGES];
};

/* Its ctx is a struct gpu. */
extern const struct pindown_adapter gpu_adapter;

void gpu_start(struct gpu *gpu);
/* Replaces some pages of the buffer at this address. */
void gpu_release(struct gpu *gpu, const char *buffer, struct rng *rng);

#endif
