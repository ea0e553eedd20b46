/* SPDX-License-Identifier: MIT */
/* Asks NVIDIA's driver about an address, if the program has loaded that driver. */
#ifndef RUN_FAILURES_GPU_H
#define RUN_FAILURES_GPU_H

#include <stdint.h>

enum gpu_kind { GPU_NONE, GPU_DEVICE, GPU_MANAGED };

enum gpu_kind gpu_kind_of(uint64_t addr);

#endif
