/* SPDX-License-Identifier: MIT */
/*
 * Some memory of each source, which can be freed and allocated again: for the self-test, and for
 * "pindown check --gpu". A context must be current. Calls return 0 or a negative errno.
 */
#ifndef PD_CUDA_SAMPLE_H
#define PD_CUDA_SAMPLE_H

#include "query.h"

enum { PD_CUDA_MOST_MAPPINGS = 3 };

struct pd_cuda_sample {
    /* The caller sets these, and zeroes the rest. */
    enum pd_cuda_source source;
    unsigned mappings; /* for PD_CUDA_MAPPED: how many lie side by side in one reservation */
    size_t len;        /* for the others */

    CUdeviceptr addr;
    bool allocated, mapped[PD_CUDA_MOST_MAPPINGS];
    size_t granule; /* the size of a mapping */
    CUmemLocation location;
    CUmemoryPool pool;
    CUstream stream;
};

/* After an open, even one that has failed, close the sample. That frees all that it has. */
int pd_cuda_sample_open(struct pd_cuda_sample *sample);
void pd_cuda_sample_close(struct pd_cuda_sample *sample);

/* Frees the memory, so that its pages really go, and allocates it again. */
int pd_cuda_sample_replace(struct pd_cuda_sample *sample);
int pd_cuda_sample_free(struct pd_cuda_sample *sample);
/* The same for one mapping. */
int pd_cuda_sample_remap(struct pd_cuda_sample *sample, unsigned index);

/* Maps a granule, and gives the sample's GPU access to it. */
int pd_cuda_map(const struct pd_cuda_sample *sample, CUdeviceptr addr,
                CUmemGenericAllocationHandle handle);

#endif
