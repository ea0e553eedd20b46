/* SPDX-License-Identifier: MIT */
/* Tests what pindown_cuda_attach() does to a process and to its hits, on the stand-in. */
#include "nic.h"

#include "raw_syscall.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static CUdeviceptr map_host(size_t len, int fd)
{
    void *const pages = mmap(NULL, len, PROT_READ | PROT_WRITE,
                             fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, fd, 0);
    CHECK(pages != MAP_FAILED);
    return (uintptr_t)pages;
}

/* Checks that warm gets are fast hits, and returns the queries of each. The sweep adds a few. */
static unsigned long queries_per_hit(CUdeviceptr addr, size_t len, unsigned access)
{
    enum { GETS = 20000 };
    for (int i = 0; i < 3; i++)
        use(addr, len, access);
    const uint64_t fast = stats().fast_hits;
    const unsigned long before = standin.queries;
    for (int i = 0; i < GETS; i++) {
        struct pindown_ref *ref;
        CHECK_OK(pindown_get(cache, (void *)addr, len, access, &ref));
        pindown_put(ref);
    }
    CHECK_EQ(stats().fast_hits - fast, GETS);
    return (standin.queries - before + GETS / 2) / GETS;
}

TEST(a_hit_takes_one_query_for_each_piece_and_none_on_the_host)
{
    start_all("none");
    const CUdeviceptr mapped = allocate(PD_CUDA_MAPPED, 3 * GRANULE).addr;
    CHECK_EQ(queries_per_hit(allocate(PD_CUDA_MALLOC, 3 * GRANULE).addr, 3 * GRANULE, 0), 1);
    CHECK_EQ(queries_per_hit(mapped, 3 * GRANULE, 0), 3);
    CHECK_EQ(queries_per_hit(mapped + GRANULE - 8, 16, PINDOWN_REMOTE_WRITE), 2);
    CHECK_EQ(queries_per_hit(mapped + GRANULE, 8, 0), 1);
    CHECK_EQ(queries_per_hit(map_host(GRANULE, -1), GRANULE, 0), 0);
    CHECK_EQ(queries_per_hit(allocate(PD_CUDA_PINNED, GRANULE).addr, GRANULE, PINDOWN_REMOTE_READ),
             0);
    check_described(
        "cudaMalloc cached, mapped cached, pool cached, pinned host cached, managed not");
}

TEST(an_arena_spans_mappings_and_comes_back_after_a_sleep)
{
    start_all("id_of_reservation");
    struct pd_cuda_sample pool = allocate(PD_CUDA_MAPPED, 3 * GRANULE);
    struct pindown_arena *arena;
    const struct pindown_request req = {sizeof req, (void *)pool.addr, pool.len,
                                        PINDOWN_REMOTE_WRITE, 0};
    CHECK_OK(pindown_arena_add(cache, &req, &arena));
    for (uint64_t pins = 1; pins < 3; pins++) {
        for (size_t i = 0; i < 3; i++)
            CHECK_EQ(queries_per_hit(pool.addr + i * GRANULE + 64, 4096, 0), 1);
        CHECK_EQ(stats().pins, pins);
        CHECK_OK(pd_cuda_sample_replace(&pool));
    }
    CHECK_OK(pindown_arena_remove(arena));
    CHECK_EQ(stats().regions, 0);
}

TEST(small_allocations_in_one_page_all_hit)
{
    enum { COUNT = 16 };
    nic.alignment = GRANULE;
    start_all("none");
    struct pd_cuda_sample small[COUNT];
    for (size_t i = 0; i < COUNT; i++)
        small[i] = allocate(PD_CUDA_MALLOC, 512);
    CHECK_EQ(small[COUNT - 1].addr / GRANULE, small[0].addr / GRANULE);
    for (size_t i = 0; i < 3 * COUNT; i++)
        CHECK_EQ(use(small[i % COUNT].addr, 512, 0), i >= COUNT);
    CHECK_OP(stats().fast_hits, >=, COUNT);
    for (size_t i = 0; i < COUNT; i++)
        CHECK_OK(pd_cuda_sample_free(&small[i]));
    CHECK(!use(allocate(PD_CUDA_MALLOC, 512).addr, 512, 0));
}

/* A GPU that is full but for a buffer which has been registered, and is now freed. */
static struct pd_cuda_sample register_and_free(CUdeviceptr other)
{
    standin.capacity = 8 * GRANULE;
    struct pd_cuda_sample sample = allocate(PD_CUDA_MALLOC, 6 * GRANULE);
    use(sample.addr, 8, 0);
    use(other, 8, 0);
    CHECK_OK(pd_cuda_sample_free(&sample));
    CHECK_EQ(pd_cuda_sample_replace(&sample), -ENOMEM);
    return sample;
}

static const char *const others[] = {"host", "gpu", NULL};

TEST_EACH(a_free_that_hooks_see_is_unpinned_by_the_next_get, others)
{
    start_all("frees_unmap");
    const CUdeviceptr other =
        variant ? allocate(PD_CUDA_MALLOC, GRANULE).addr : map_host(GRANULE, -1);
    struct pd_cuda_sample sample = register_and_free(other);
    CHECK(use(other, 8, 0));
    CHECK_OK(pd_cuda_sample_replace(&sample));
}

TEST_EACH(a_free_that_nothing_sees_is_unpinned_by_later_hits, others)
{
    start_all("none");
    const CUdeviceptr other =
        variant ? allocate(PD_CUDA_MALLOC, GRANULE).addr : map_host(GRANULE, -1);
    struct pd_cuda_sample sample = register_and_free(other);
    usleep(20000); /* a quiet program needs only a few gets */
    for (int i = 0; i < 17; i++)
        CHECK(use(other, 8, 0));
    CHECK_OK(pd_cuda_sample_replace(&sample));
}

static void ignore_event(void)
{
}

/* UCX can patch few of the stand-in's functions, so it hooks this program's calls of them. */
TEST(a_free_that_ucx_sees_is_unpinned_by_the_next_get)
{
    void *module = NULL;
    setenv("UCX_MEM_CUDA_HOOK_MODE", "reloc", 1);
    for (size_t i = 0; i < 2; i++) {
        char path[4096];
        snprintf(path, sizeof path, "%s/lib/%s", getenv("PINDOWN_UCX_PREFIX") ?: "",
                 i ? "ucx/libucm_cuda.so.0" : "libucs.so.0");
        if (!(module = dlopen(path, RTLD_LAZY | RTLD_GLOBAL)))
            test_skip("no UCX with CUDA is under PINDOWN_UCX_PREFIX: %s", dlerror());
    }
    int8_t (*set)(int, int, void (*)(void), void *) =
        (__typeof__(set))dlsym(module, "ucm_set_event_handler");
    CHECK_EQ(set(3 << 20, 0, ignore_event, NULL), 0);
    start_all("none");
    const CUdeviceptr other = map_host(GRANULE, -1);
    const CUdeviceptr addr = allocate(PD_CUDA_MALLOC, GRANULE).addr;
    CHECK(!use(addr, 8, 0) && !use(other, 8, 0));
    CHECK_CU(cuMemFree(addr));
    CHECK(use(other, 8, 0));
    CHECK_EQ(stats().device_bytes_pinned, 0);
    CHECK_OK(pindown_close(cache));
    CHECK_CU(cuMemFree(allocate(PD_CUDA_MALLOC, GRANULE).addr));
}

TEST(memory_from_no_known_source_is_not_cached)
{
    start_all("none");
    for (int i = 0; i < 3; i++)
        CHECK(!use(standin_launch_graph(), GRANULE, 0));
    CHECK_EQ(stats().uncached[PINDOWN_UNCACHED_UNPROVED], 3);
    check_described("other not cached");
    use(allocate(PD_CUDA_MANAGED, GRANULE).addr, 8, 0);
    CHECK(nic.last_flags & PINDOWN_MEMORY_MANAGED);
}

static const char *const host_modes[] = {"none", "flags_of_registered", NULL};

TEST_EACH(a_file_that_the_program_has_had_pinned_is_checked, host_modes)
{
    start_all(host_modes[variant]);
    const int fd = memfd_create("pool", 0);
    CHECK_EQ(ftruncate(fd, GRANULE), 0);
    const CUdeviceptr pool = map_host(GRANULE, fd);
    CHECK_CU(cuMemHostRegister((void *)pool, GRANULE, 0));
    for (int i = 0; i < 2; i++) {
        CHECK(!use(pool, GRANULE, PINDOWN_REMOTE_READ));
        CHECK(use(pool, GRANULE, PINDOWN_REMOTE_READ));
        CHECK_EQ(raw_syscall(SYS_fallocate, fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0,
                             GRANULE, 0, 0),
                 0);
    }
    check_described(variant ? "pinned host checked at each hit (" : "pinned host cached");
}

TEST(a_range_with_a_hole_or_on_two_gpus_is_refused)
{
    start_all("none");
    const CUdeviceptr first = allocate(PD_CUDA_MALLOC, GRANULE).addr;
    enter_gpu(1);
    CHECK_EQ(allocate(PD_CUDA_MALLOC, GRANULE).addr, first + GRANULE);
    const CUdeviceptr mapped = allocate(PD_CUDA_MAPPED, 3 * GRANULE).addr;
    CHECK(!use(mapped, 3 * GRANULE, 0));
    CHECK_CU(cuMemUnmap(mapped + GRANULE, GRANULE));
    struct pindown_ref *ref;
    CHECK_EQ(pindown_get(cache, (void *)first, GRANULE + 1, 0, &ref), -EINVAL);
    CHECK(strstr(pindown_last_error(), "not the same device's memory"));
    CHECK_EQ(pindown_get(cache, (void *)mapped, 3 * GRANULE, 0, &ref), -EINVAL);
    CHECK_EQ(pindown_get(cache, (void *)(mapped + GRANULE), 8, 0, &ref), -EFAULT);
    CHECK(strstr(pindown_last_error(), "reserved, and not mapped"));
    CHECK_EQ(stats().pins, 1);
}

static bool is_active(int ordinal)
{
    unsigned flags;
    int active;
    CHECK_CU(cuDevicePrimaryCtxGetState(ordinal, &flags, &active));
    return active;
}

TEST(attaching_starts_nothing_and_the_first_get_does_the_rest)
{
    open_nic();
    CHECK_OK(pindown_cuda_attach(cache));
    CHECK_EQ(pindown_cuda_attach(cache), -EEXIST);
    CHECK_EQ(pindown_cuda_attach(NULL), -EINVAL);
    CHECK_EQ(queries_per_hit(map_host(GRANULE, -1), 8, 0), 0);
    CHECK(!standin.initialized);
    check_described("not tested yet");

    CHECK_CU(cuInit(0));
    enter_gpu(1);
    const CUdeviceptr addr = allocate(PD_CUDA_MAPPED, GRANULE).addr;
    CHECK(!standin_synchronizes((void *)addr));
    CHECK(!use(addr, 8, 0) && use(addr, 8, 0));
    CHECK(standin_synchronizes((void *)addr) && !is_active(0));

    CHECK_CU(cuDevicePrimaryCtxReset(1));
    CHECK(!use(addr, 8, PINDOWN_REMOTE_READ) && standin_synchronizes((void *)addr));
}

static void use_until_hit(CUdeviceptr addr)
{
    while (!use(addr, 8, 0))
        usleep(10000);
}

TEST(a_kernel_that_waits_for_the_transfer_does_not_deadlock_the_get)
{
    open_nic();
    CHECK_OK(pindown_cuda_attach(cache));
    start_cuda("none");
    const CUdeviceptr addr = allocate(PD_CUDA_MALLOC, GRANULE).addr;
    standin.kernel_runs = true;
    for (int i = 0; i < 100; i++)
        CHECK(!use(addr, 8, 0));
    standin.kernel_runs = false;
    use_until_hit(addr);
}

TEST(a_full_gpu_puts_the_self_test_off)
{
    standin.capacity = GRANULE;
    start_all("none");
    const CUdeviceptr addr = allocate(PD_CUDA_MALLOC, GRANULE).addr;
    CHECK(!use(addr, 8, 0) && !use(addr, 8, 0));
    check_described("cudaMalloc not tested yet (cuMemAlloc: CUDA_ERROR_OUT_OF_MEMORY)");
    standin.capacity = 64 << 20;
    use_until_hit(addr);
}

TEST(a_forked_child_never_calls_its_parents_driver)
{
    start_all("none");
    use(allocate(PD_CUDA_MALLOC, GRANULE).addr, 8, 0);
    const pid_t child = fork();
    if (child == 0) {
        const unsigned long queries = standin.queries;
        open_nic();
        CHECK_OK(pindown_cuda_attach(cache));
        CHECK_EQ(queries_per_hit(map_host(GRANULE, -1), 8, 0), 0);
        check_described("forked child");
        _exit(standin.queries != queries);
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

enum { THREADS = 4, ROUNDS = 400 };

static struct {
    pthread_mutex_t lock;
    struct pd_cuda_sample sample;
} buffers[PD_CUDA_POOL + 1];

static void *use_and_replace(void *seed)
{
    uint64_t random = (uintptr_t)seed;
    enter_gpu(0);
    for (int i = 0; i < ROUNDS; i++) {
        const size_t which = test_random(&random) % (PD_CUDA_POOL + 1);
        struct pd_cuda_sample *const sample = &buffers[which].sample;
        pthread_mutex_lock(&buffers[which].lock);
        const size_t first = test_random(&random) % 3,
                     count = 1 + test_random(&random) % (3 - first);
        if (test_random(&random) % 16 == 0)
            CHECK_OK(sample->mappings ? pd_cuda_sample_remap(sample, (unsigned)first)
                                      : pd_cuda_sample_replace(sample));
        use(sample->addr + first * GRANULE, count * GRANULE, 0);
        pthread_mutex_unlock(&buffers[which].lock);
    }
    return NULL;
}

static const char *const thread_modes[] = {"id_of_reservation", "revokes,frees_unmap", NULL};

TEST_EACH(threads_race_to_the_self_test_and_for_each_others_addresses, thread_modes)
{
    open_nic();
    CHECK_OK(pindown_cuda_attach(cache));
    start_cuda(thread_modes[variant]);
    for (enum pd_cuda_source source = 0; source <= PD_CUDA_POOL; source++) {
        pthread_mutex_init(&buffers[source].lock, NULL);
        buffers[source].sample = allocate(source, 3 * GRANULE);
    }
    pthread_t threads[THREADS];
    for (uintptr_t i = 0; i < THREADS; i++)
        CHECK_EQ(pthread_create(&threads[i], NULL, use_and_replace, (void *)i), 0);
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    CHECK_OP(stats().hits, >, THREADS * ROUNDS / 2);
    CHECK_OK(pindown_close(cache));
}
