/* SPDX-License-Identifier: MIT */
#include "cost.h"

#include "now.h"

/* The two take turns, and the fastest turn of each counts: nothing can make a turn too fast. */
enum { TURNS = 15, CALLS = 4096 };

static double time_hits(struct pindown_cache *cache, const struct pd_cuda_sample *sample)
{
    const uint64_t start = cli_now_ns();
    for (int i = 0; i < CALLS; i++) {
        struct pindown_ref *ref = NULL;
        pindown_get(cache, (void *)(uintptr_t)sample->addr, sample->len, 0, &ref);
        pindown_put(ref);
    }
    return (double)(cli_now_ns() - start) / CALLS;
}

static double time_queries(const struct pd_cuda_sample *sample, unsigned queries)
{
    uint64_t values[PD_CUDA_IDS];
    void *places[PD_CUDA_IDS];
    for (size_t i = 0; i < PD_CUDA_IDS; i++)
        places[i] = &values[i];
    const uint64_t start = cli_now_ns();
    for (int i = 0; i < CALLS; i++)
        for (unsigned piece = 0; piece < queries; piece++)
            pd_cuda.cuPointerGetAttributes(PD_CUDA_IDS, (CUpointer_attribute *)pd_cuda_ids, places,
                                           sample->addr + piece * sample->granule);
    return queries ? (double)(cli_now_ns() - start) / CALLS : 0;
}

static void keep_least(double *least, double time)
{
    *least = *least > 0 && *least < time ? *least : time;
}

void gpu_measure_hit(struct pindown_cache *cache, const struct pd_cuda_sample *sample,
                     struct gpu_outcome *outcome)
{
    outcome->queries = sample->mappings ? sample->mappings : sample->source != PD_CUDA_PINNED;
    for (int turn = 0; turn < TURNS; turn++) {
        keep_least(&outcome->hit_ns, time_hits(cache, sample));
        keep_least(&outcome->queries_ns, time_queries(sample, outcome->queries));
    }
}
