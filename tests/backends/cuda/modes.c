/* SPDX-License-Identifier: MIT */
/* Tests that the bytes are right whatever the driver answers, and what is cached in each mode. */
#include "nic.h"

#include <pthread.h>
#include <string.h>

enum { MALLOC = 1, MAPPED = 2, POOL = 4, ALL = 7 };

/* Each name is a list of the stand-in's modes. */
static const char *const modes[] = {"none",
                                    "id_of_reservation",
                                    "id_of_pool",
                                    "malloc_id_reused",
                                    "block_id_reused",
                                    "no_block_id",
                                    "needs_context",
                                    "silent_without_context",
                                    "pool_looks_malloced",
                                    "frees_unmap",
                                    "revokes",
                                    "no_export",
                                    "no_context_flag",
                                    "flags_of_registered",
                                    "host_free_punches",
                                    "mappings_merge",
                                    "no_mapping",
                                    "refuses_undocumented",
                                    "id_of_reservation,block_id_reused",
                                    "id_of_reservation,no_block_id",
                                    "id_of_reservation,revokes",
                                    "id_of_pool,no_block_id",
                                    "malloc_id_reused,block_id_reused",
                                    "pool_looks_malloced,id_of_pool,block_id_reused",
                                    NULL};

static unsigned cached_in(const char *list)
{
    const bool weak_block = strstr(list, "block_id");
    unsigned cached = ALL;
    if (strstr(list, "mapping") || strstr(list, "undocumented") ||
        ((weak_block || strstr(list, "revokes")) && strstr(list, "reservation")))
        cached &= ~(unsigned)MAPPED;
    if (weak_block && strstr(list, "id_of_pool"))
        cached &= ~(unsigned)POOL;
    if (weak_block && (strstr(list, "malloc_id") || strstr(list, "looks_malloced")))
        cached &= ~(unsigned)MALLOC;
    return cached;
}

static const unsigned rights[] = {PINDOWN_LOCAL_WRITE, PINDOWN_REMOTE_READ};

/* Uses the whole and each part, twice. Returns whether the second uses were hits. */
static bool use_all_over(const struct pd_cuda_sample *sample)
{
    unsigned hits = 0, uses = 0;
    for (size_t i = 0; i < 2; i++) {
        for (size_t part = 0; part <= sample->len / GRANULE; part++, uses++) {
            const CUdeviceptr addr = sample->addr + (part ? (part - 1) * GRANULE : 0) + 8;
            const size_t len = (part ? GRANULE : sample->len) - 16;
            use(addr, len, rights[i]);
            hits += use(addr, len, rights[i]);
        }
    }
    CHECK(hits == 0 || hits == uses);
    return hits;
}

TEST_EACH(memory_of_each_source_is_never_stale_and_is_cached_if_proved, modes)
{
    static const char *const names[] = {"cudaMalloc not cached (", "mapped not cached (",
                                        "pool not cached (", NULL, "managed not cached ("};
    start_all(modes[variant]);
    for (enum pd_cuda_source source = 0; source < PD_CUDA_SOURCES; source++) {
        const bool cached = source == PD_CUDA_PINNED || cached_in(modes[variant]) >> source & 1;
        struct pd_cuda_sample sample = allocate(source, 3 * GRANULE);
        const CUdeviceptr addr = sample.addr;
        for (unsigned round = 0; round < 4; round++) {
            CHECK_EQ(use_all_over(&sample), cached);
            if (source == PD_CUDA_MAPPED && round < 3)
                CHECK_OK(pd_cuda_sample_remap(&sample, round));
            else
                CHECK_OK(pd_cuda_sample_replace(&sample));
            CHECK(sample.addr == addr || source == PD_CUDA_PINNED);
        }
        CHECK_EQ(use_all_over(&sample), cached);
        if (!cached)
            check_described(names[source]);
        pd_cuda_sample_close(&sample);
    }
    CHECK_OK(pindown_close(cache));
}

TEST_EACH(a_part_that_outlives_its_neighbour_still_works, modes)
{
    start_all(modes[variant]);
    struct pd_cuda_sample sample = allocate(PD_CUDA_MAPPED, 3 * GRANULE);
    for (size_t i = 0; i < 2; i++) {
        use(sample.addr, sample.len, rights[i]);
        CHECK_EQ(use(sample.addr, sample.len, rights[i]),
                 (cached_in(modes[variant]) & MAPPED) != 0);
        CHECK_OK(pd_cuda_sample_remap(&sample, 2));
        use(sample.addr + 8, 8, rights[i]);
        use(sample.addr + 8, GRANULE, rights[i]);
    }
}

TEST_EACH(blocks_are_mapped_again_in_the_same_place_and_in_another, modes)
{
    start_all(modes[variant]);
    const struct pd_cuda_sample sample = allocate(PD_CUDA_MAPPED, 2 * GRANULE);
    CUmemGenericAllocationHandle handles[2];
    for (size_t i = 0; i < 2; i++)
        CHECK_CU(cuMemRetainAllocationHandle(&handles[i], (void *)(sample.addr + i * GRANULE)));
    for (size_t round = 0; round < 6; round++) {
        CHECK_EQ(use_all_over(&sample), (cached_in(modes[variant]) & MAPPED) != 0);
        CHECK_CU(cuMemUnmap(sample.addr, sample.len));
        for (size_t i = 0; i < 2; i++)
            CHECK_OK(pd_cuda_map(&sample, sample.addr + i * GRANULE, handles[(i + round / 2) % 2]));
    }
}

static void *use_twice(void *sample)
{
    const CUdeviceptr addr = ((const struct pd_cuda_sample *)sample)->addr;
    use(addr, GRANULE, 0);
    return use(addr, GRANULE, 0) ? sample : NULL;
}

TEST_EACH(a_thread_with_no_context_can_use_any_gpu, modes)
{
    start_all(modes[variant]);
    for (enum pd_cuda_source source = 0; source <= PD_CUDA_POOL; source++) {
        const bool cached = cached_in(modes[variant]) >> source & 1;
        enter_gpu(1);
        struct pd_cuda_sample sample = allocate(source, GRANULE);
        for (int round = 0; round < 2; round++) {
            pthread_t thread;
            void *hit;
            CHECK_EQ(pthread_create(&thread, NULL, use_twice, &sample), 0);
            CHECK_EQ(pthread_join(thread, &hit), 0);
            CHECK_EQ(hit != NULL, cached);
            CHECK(!cached || (nic.last_kind == PINDOWN_MEMORY_CUDA && nic.last_device == 1));
            CHECK(!cached || standin_synchronizes((void *)sample.addr) ||
                  strstr(modes[variant], "no_context_flag"));
            CHECK_OK(pd_cuda_sample_replace(&sample));
        }
        leave_gpu();
    }
    CHECK_EQ(nic.exports > 0, !strstr(modes[variant], "no_export"));
}

static int identify_by_one_id(void *ctx, const void *addr, struct pindown_allocation *found)
{
    CUpointer_attribute names[] = {CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                                   CU_POINTER_ATTRIBUTE_RANGE_SIZE, CU_POINTER_ATTRIBUTE_BUFFER_ID};
    (void)ctx;
    CHECK_CU(cuPointerGetAttributes(3, names, (void *[]){&found->base, &found->len, &found->id},
                                    (uintptr_t)addr));
    return 0;
}

TEST(control_one_id_for_a_whole_reservation_goes_stale)
{
    nic.options.identify = identify_by_one_id;
    start_cuda("none");
    open_nic();
    struct pd_cuda_sample sample = allocate(PD_CUDA_MAPPED, 3 * GRANULE);
    use(sample.addr, sample.len, 0);
    CHECK_OK(pd_cuda_sample_remap(&sample, 1));
    struct pindown_ref *ref;
    CHECK_OK(pindown_get(cache, (void *)sample.addr, sample.len, 0, &ref));
    CHECK(stats().hits == 1 && !sees_new_bytes(ref, sample.addr, sample.len));
}

TEST_EACH(a_block_that_is_mapped_again_in_part_misses, modes)
{
    start_all(modes[variant]);
    struct pd_cuda_sample sample = allocate(PD_CUDA_MAPPED, 2 * GRANULE);
    const CUmemAllocationProp properties = {CU_MEM_ALLOCATION_TYPE_PINNED,
                                            .location = sample.location};
    CUmemGenericAllocationHandle handle;
    CHECK_OK(pd_cuda_sample_free(&sample));
    CHECK_CU(cuMemCreate(&handle, sample.len, &properties, 0));
    CHECK_CU(cuMemMap(sample.addr, sample.len, 0, handle, 0));
    for (int i = 0; i < 3; i++)
        CHECK_EQ(use(sample.addr, sample.len, 0), i && cached_in(modes[variant]) & MAPPED);
    CHECK_CU(cuMemUnmap(sample.addr, sample.len));
    CHECK_OK(pd_cuda_map(&sample, sample.addr, handle));
    CHECK_OK(pd_cuda_sample_remap(&sample, 1));
    CHECK(!use(sample.addr, sample.len, 0));
}
