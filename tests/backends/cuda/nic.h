/* SPDX-License-Identifier: MIT */
/*
 * A NIC for the stand-in's GPUs, with one cache. It exports what it registers, as a backend would,
 * holds that memory, and has io_uring really pin its pages.
 */
#ifndef TESTS_CUDA_NIC_H
#define TESTS_CUDA_NIC_H

#include "../../../backends/cuda/sample.h"
#include "standin/standin.h"
#include "support/harness.h"

#include <pindown/cuda.h>

#define CHECK_CU(call) CHECK_EQ(call, CUDA_SUCCESS)

extern struct pindown_cache *cache;
extern struct nic {
    struct pindown_options options; /* set these two before the open */
    size_t alignment;
    _Atomic unsigned exports, last_kind, last_device, last_flags;
} nic;

/* Starts CUDA in these modes, and makes the first GPU's context current. */
void start_cuda(const char *modes);
void enter_gpu(int ordinal);
void leave_gpu(void);
/* The cache has no adapter yet. */
void open_nic(void);
/* All of the above, and the attach. */
void start_all(const char *modes);

/* Whether the NIC sees, through the reference, what is now stored at both ends of each granule. */
bool sees_new_bytes(const struct pindown_ref *ref, CUdeviceptr addr, size_t len);
/* Gets the range, checks that, and puts it. Returns whether it was a hit. */
bool use(CUdeviceptr addr, size_t len, unsigned access);

struct pd_cuda_sample allocate(enum pd_cuda_source source, size_t len);
struct pindown_stats stats(void);
void check_described(const char *text);

#endif
