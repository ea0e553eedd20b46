/* SPDX-License-Identifier: MIT */
/*
 * Buffers that, like a GPU's, only a NIC can access. This stands in front of libibverbs'
 * registrations, as nvidia-peermem and a dma-buf would stand behind them, so that Soft-RoCE can.
 */
#ifndef TESTS_GPU_BUFFERS_H
#define TESTS_GPU_BUFFERS_H

#include <pindown/adapter.h>

#include <stdbool.h>

struct gpu_buffer {
    unsigned char *addr, *pages; /* the CPU can access only the second */
    size_t len;
    int fd;
};

const struct gpu_buffer *gpu_buffer_make(size_t len);

/* It calls them the memory of CUDA's device 1. */
extern const struct pindown_adapter gpu_buffers_adapter;

extern struct gpu_buffers {
    bool no_peer_memory;
    _Atomic unsigned by_dmabuf, by_address; /* registrations so far */
} gpu_buffers;

#endif
