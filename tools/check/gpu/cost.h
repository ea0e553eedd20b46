/* SPDX-License-Identifier: MIT */
/* Times a hit, and beside it the driver's queries that it has to make. */
#ifndef CHECK_GPU_COST_H
#define CHECK_GPU_COST_H

#include "scenarios.h"

/* The sample must be cached. */
void gpu_measure_hit(struct pindown_cache *cache, const struct pd_cuda_sample *sample,
                     struct gpu_outcome *outcome);

#endif
