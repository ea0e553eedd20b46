/* SPDX-License-Identifier: MIT */
/* The ways of replacing the memory behind a GPU's addresses, and what a run of one finds. */
#ifndef CHECK_GPU_SCENARIOS_H
#define CHECK_GPU_SCENARIOS_H

#include "../scenarios.h"
#include "holder.h"

struct gpu_scenario {
    const char *name, *summary;
    struct pd_cuda_sample sample;
    int (*replace)(struct pd_cuda_sample *sample);
};

enum { GPU_SCENARIOS = 11 };
extern const struct gpu_scenario gpu_scenarios[GPU_SCENARIOS];

enum change { NOT_GIVEN, STAYED, CHANGED };

struct gpu_outcome {
    enum verdict cached, control; /* with pindown-cuda, and with a cache that checks nothing */
    enum held_by held_by;
    char detail[512]; /* of an error, or else the cache's description */
    /* What the driver said of the middle of the buffer, and what the replacements did to that. */
    enum change address, buffer_id, block_id;
    size_t len, range_len, mapping_len;
    bool free_was_heard;       /* the entry was invalidated when the free returned */
    unsigned queries;          /* that a hit makes */
    double hit_ns, queries_ns; /* 0 if it is not cached */
};

/* These two start CUDA, so run each in a new process. The first gives "NAME, CUDA VERSION". */
int gpu_describe(char *text, size_t size);
struct gpu_outcome gpu_scenario_run(const struct gpu_scenario *scenario);

#endif
