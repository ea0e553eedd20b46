/* SPDX-License-Identifier: MIT */
/*
 * Hears of frees through UCX, if the program has loaded that and it has hooked the driver. Nothing
 * here loads or patches anything.
 */
#ifndef PD_CUDA_UCX_H
#define PD_CUDA_UCX_H

#include <pindown/pindown.h>

void pd_ucx_listen(struct pindown_cache *cache);
/* No event is being handled for the cache once it has returned. */
void pd_ucx_stop(struct pindown_cache *cache);

#endif
