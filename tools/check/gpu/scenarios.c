/* SPDX-License-Identifier: MIT */
#include "scenarios.h"

#include "cost.h"

#include <pindown/cuda.h>

#include <errno.h>
#include <stdio.h>

enum { LARGE = 4 << 20, SMALL = 512, ROUNDS = 3 };

static int start_context(void)
{
    CUdevice device = 0;
    CUcontext context = NULL;
    int error = pd_cuda_load();
    if (!error)
        error = PD_CU_TRY(cuInit, 0);
    if (!error)
        error = PD_CU_TRY(cuDeviceGet, &device, 0);
    if (!error)
        error = PD_CU_TRY(cuDevicePrimaryCtxRetain, &context, device);
    return error ? error : PD_CU_TRY(cuCtxPushCurrent, context);
}

int gpu_describe(char *text, size_t size)
{
    char name[128] = "";
    int version = 0, error = start_context();
    if (!error)
        error = PD_CU_TRY(cuDeviceGetName, name, sizeof name - 1, 0);
    if (!error)
        error = PD_CU_TRY(cuDriverGetVersion, &version);
    snprintf(text, size, "%s, CUDA %d.%d", name, version / 1000, version % 1000 / 10);
    return error;
}

static int remap_middle(struct pd_cuda_sample *sample)
{
    return pd_cuda_sample_remap(sample, 1);
}

static int swap(struct pd_cuda_sample *sample)
{
    CUmemGenericAllocationHandle handles[2] = {0};
    int error = 0;
    for (size_t i = 0; i < 2 && !error; i++)
        error = PD_CU_TRY(cuMemRetainAllocationHandle, &handles[i],
                          (void *)(uintptr_t)(sample->addr + i * sample->granule));
    if (!error)
        error = pd_cuda_sample_free(sample);
    for (size_t i = 0; i < 2 && !error; i++) {
        error = pd_cuda_map(sample, sample->addr + i * sample->granule, handles[1 - i]);
        sample->mapped[i] = !error;
        PD_CU(cuMemRelease, handles[1 - i]);
    }
    return error;
}

static int reserve_again(struct pd_cuda_sample *sample)
{
    int error = pd_cuda_sample_free(sample);
    if (!error)
        error = PD_CU_TRY(cuMemAddressFree, sample->addr, sample->len);
    if (!error)
        error = PD_CU_TRY(cuMemAddressReserve, &sample->addr, sample->len, 0, sample->addr, 0);
    return error ? error : pd_cuda_sample_replace(sample);
}

static int reset_context(struct pd_cuda_sample *sample)
{
    CUcontext context;
    sample->allocated = false;
    int error = PD_CU_TRY(cuCtxPopCurrent, &context);
    if (!error)
        error = PD_CU_TRY(cuDevicePrimaryCtxReset, sample->location.id);
    if (!error)
        error = start_context();
    return error ? error : pd_cuda_sample_replace(sample);
}

#define ALLOCATED(from, bytes)                                                                     \
    {                                                                                              \
        .source = PD_CUDA_##from, .len = (bytes)                                                   \
    }
#define MAPPED(count)                                                                              \
    {                                                                                              \
        .source = PD_CUDA_MAPPED, .mappings = (count)                                              \
    }

const struct gpu_scenario gpu_scenarios[GPU_SCENARIOS] = {
    {"malloc", "cuMemFree, then cuMemAlloc", ALLOCATED(MALLOC, LARGE), pd_cuda_sample_replace},
    {"malloc-small", "the same for 512 bytes", ALLOCATED(MALLOC, SMALL), pd_cuda_sample_replace},
    {"context-reset", "cuDevicePrimaryCtxReset, then cuMemAlloc", ALLOCATED(MALLOC, LARGE),
     reset_context},
    {"remap", "cuMemUnmap, then cuMemMap of a new block", MAPPED(1), pd_cuda_sample_replace},
    {"remap-middle", "the same for the second of three mappings", MAPPED(3), remap_middle},
    {"remap-all", "the same for all three, as when a server sleeps", MAPPED(3),
     pd_cuda_sample_replace},
    {"remap-swap", "two blocks change places", MAPPED(2), swap},
    {"reserve-again", "the reservation is freed and made again", MAPPED(3), reserve_again},
    {"pool", "cuMemFreeAsync, a trim, then a new allocation", ALLOCATED(POOL, LARGE),
     pd_cuda_sample_replace},
    {"managed", "cuMemFree, then cuMemAllocManaged", ALLOCATED(MANAGED, LARGE),
     pd_cuda_sample_replace},
    {"pinned-host", "cuMemFreeHost, then cuMemHostAlloc", ALLOCATED(PINNED, LARGE),
     pd_cuda_sample_replace},
};

static uint64_t attribute(const struct pd_cuda_sample *sample, CUpointer_attribute name)
{
    uint64_t value = 0;
    PD_CU(cuPointerGetAttribute, &value, name, sample->addr + sample->len / 2);
    return value;
}

/* One round in which it stayed is enough to mislead a cache. */
static void note(enum change *change, uint64_t before, uint64_t after)
{
    if (before && *change != STAYED)
        *change = before == after ? STAYED : CHANGED;
}

static int replace(const struct gpu_scenario *scenario, struct holder *holder,
                   struct gpu_outcome *outcome)
{
    struct pd_cuda_sample *const sample = &holder->sample;
    const CUdeviceptr addr = sample->addr;
    const uint64_t buffer_id = attribute(sample, CU_POINTER_ATTRIBUTE_BUFFER_ID);
    const uint64_t block_id = attribute(sample, CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID);
    holder->replacements++;
    const int error = scenario->replace(sample);
    note(&outcome->address, addr, sample->addr);
    note(&outcome->buffer_id, buffer_id, attribute(sample, CU_POINTER_ATTRIBUTE_BUFFER_ID));
    note(&outcome->block_id, block_id, attribute(sample, CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID));
    outcome->len = sample->len;
    outcome->range_len = attribute(sample, CU_POINTER_ATTRIBUTE_RANGE_SIZE);
    outcome->mapping_len = attribute(sample, CU_POINTER_ATTRIBUTE_MAPPING_SIZE);
    return error;
}

static struct pindown_stats stats_of(struct pindown_cache *cache)
{
    struct pindown_stats stats = {.size = sizeof stats};
    pindown_stats(cache, &stats);
    return stats;
}

/* Each round has two gets, of which the second should hit. */
static enum verdict run_rounds(const struct gpu_scenario *scenario, struct holder *holder,
                               struct pindown_cache *cache, struct gpu_outcome *outcome)
{
    for (int get = 0; get < 2 * (ROUNDS + 1); get++) {
        struct pindown_ref *ref;
        if ((get && get % 2 == 0 && replace(scenario, holder, outcome)) ||
            pindown_get(cache, (void *)(uintptr_t)holder->sample.addr, holder->sample.len, 0, &ref))
            return VERDICT_ERROR;
        const int fresh = holder_sees_new_bytes(holder, ref);
        pindown_put(ref);
        if (fresh != 1)
            return fresh ? VERDICT_ERROR : VERDICT_STALE;
    }
    return stats_of(cache).hits > ROUNDS ? VERDICT_CAUGHT : VERDICT_NOT_CACHED;
}

static int identify_blindly(void *holder, const void *addr, struct pindown_allocation *found)
{
    const struct pd_cuda_sample *const sample = &((const struct holder *)holder)->sample;
    *found = (struct pindown_allocation){(void *)(uintptr_t)sample->addr, sample->len, 1};
    return (uintptr_t)addr - sample->addr < sample->len ? 0 : -ENOENT;
}

static void examine_cached(struct holder *holder, struct pindown_cache *cache,
                           struct gpu_outcome *outcome)
{
    gpu_measure_hit(cache, &holder->sample, outcome);
    const uint64_t invalidations = stats_of(cache).invalidations;
    pd_cuda_sample_free(&holder->sample);
    outcome->free_was_heard = stats_of(cache).invalidations > invalidations;
}

struct gpu_outcome gpu_scenario_run(const struct gpu_scenario *scenario)
{
    struct gpu_outcome outcome = {VERDICT_UNAVAILABLE, VERDICT_UNAVAILABLE, .detail = ""};
    struct holder holder = {.sample = scenario->sample};
    struct pindown_options options = {.size = sizeof options, .max_bytes = SIZE_MAX};
    struct pindown_monitor_info info = {.size = sizeof info};
    struct pindown_cache *cache;
    if (start_context() || pindown_open(&holder_backend, &holder, &options, &cache) ||
        pindown_cuda_attach(cache) || pd_cuda_sample_open(&holder.sample) ||
        (outcome.cached = run_rounds(scenario, &holder, cache, &outcome)) == VERDICT_ERROR) {
        snprintf(outcome.detail, sizeof outcome.detail, "%s", pindown_last_error());
        return outcome;
    }
    outcome.held_by = holder.held_by;
    pindown_describe(cache, &info);
    snprintf(outcome.detail, sizeof outcome.detail, "%s", info.why);
    if (outcome.cached == VERDICT_CAUGHT)
        examine_cached(&holder, cache, &outcome);

    options.identify = identify_blindly;
    options.ctx = &holder;
    const bool ready = !pindown_close(cache) && !pd_cuda_sample_replace(&holder.sample) &&
                       !pindown_open(&holder_backend, &holder, &options, &cache);
    outcome.control = ready ? run_rounds(scenario, &holder, cache, &outcome) : VERDICT_ERROR;
    return outcome;
}
