/* SPDX-License-Identifier: MIT */
/* Asks NVIDIA's driver about an address, if the program has loaded it. */
#ifndef RUN_GPU_DRIVER_H
#define RUN_GPU_DRIVER_H

#include "journal.h"

enum gpu_kind { GPU_NONE, GPU_DEVICE, GPU_MANAGED };

enum gpu_kind gpu_kind_of(uint64_t addr);

/* The id of the allocation in a GPU's own memory that holds an address; 0 if there is none. */
uint64_t gpu_allocation_id(uint64_t addr);

/* The allocation that starts at an address; empty if there is none. */
struct span gpu_allocation_at(uint64_t addr);

#endif
