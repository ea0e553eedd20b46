/* SPDX-License-Identifier: MIT */
/* on-gpu LIBRARY SCENE: frees registered memory of the stand-in GPU, and posts on a fake NIC. */
#include "subject.h"

#include <cuda.h>
#include <dlfcn.h>
#include <infiniband/verbs.h>

#undef ibv_reg_mr

#define VERB(name) ((__typeof__(&(name)))dlsym(library, #name))
#define CU(call) REQUIRE((call) == CUDA_SUCCESS)

#define SIZE ((size_t)2 << 20)
enum { SMALL = 512 };

static void *library;
static struct ibv_pd *pd;

static struct ibv_mr *as_dmabuf(CUdeviceptr addr, size_t len)
{
    return AT("registration", VERB(ibv_reg_dmabuf_mr)(pd, 0, len, addr, 0, 0));
}

static void post(const struct ibv_mr *mr, CUdeviceptr addr)
{
    struct ibv_qp qp = {.context = pd->context};
    struct ibv_sge sge = {addr, 8, mr->lkey};
    struct ibv_recv_wr wr = {.sg_list = &sge, .num_sge = 1}, *bad;
    REQUIRE(ibv_post_recv(&qp, &wr, &bad) == 0);
}

static CUdeviceptr allocate(size_t size)
{
    CUdeviceptr addr;
    CU(cuMemAlloc(&addr, size));
    return addr;
}

static void use_after(const struct ibv_mr *mr, CUdeviceptr addr, CUresult (*release)(CUdeviceptr))
{
    post(mr, addr);
    CU(AT("release", release(addr)));
    REQUIRE(allocate(SIZE) == addr);
    AT("use", post(mr, addr + SIZE - 8));
}

static void dmabuf(void)
{
    const CUdeviceptr addr = allocate(SIZE);
    use_after(as_dmabuf(addr, SIZE), addr, cuMemFree);
}

static void peer_memory(void)
{
    const CUdeviceptr addr = allocate(SIZE);
    use_after(AT("registration", VERB(ibv_reg_mr)(pd, (void *)addr, SIZE, 0)), addr, cuMemFree);
}

static CUresult free_async(CUdeviceptr addr)
{
    return cuMemFreeAsync(addr, NULL);
}

static void async(void)
{
    const CUdeviceptr addr = allocate(SIZE);
    use_after(as_dmabuf(addr, SIZE), addr, free_async);
}

/* The CUDA runtime finds one function by name, asks it for itself, and takes the rest from that. */
static void as_the_runtime(void)
{
    __typeof__(&cuGetProcAddress) find =
        dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuGetProcAddress_v2");
    void *release;
    CU(find("cuGetProcAddress", (void **)&find, CUDA_VERSION, 0, NULL));
    CU(find("cuMemFree", &release, CUDA_VERSION, 0, NULL));
    const CUdeviceptr addr = allocate(SIZE);
    use_after(as_dmabuf(addr, SIZE), addr, release);
}

static void map_new(CUdeviceptr addr)
{
    const CUmemAllocationProp kind = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
    CUmemGenericAllocationHandle block;
    CU(cuMemCreate(&block, SIZE, &kind, 0));
    CU(cuMemMap(addr, SIZE, 0, block, 0));
    CU(cuMemRelease(block));
}

/* One registration spans two mappings, as in PyTorch's expandable segments. */
static void unmap_one_of_two(void)
{
    CUdeviceptr addr;
    CU(cuMemAddressReserve(&addr, 2 * SIZE, 0, 0, 0));
    map_new(addr);
    map_new(addr + SIZE);
    const struct ibv_mr *const mr = as_dmabuf(addr, 2 * SIZE);
    CU(AT("release", cuMemUnmap(addr + SIZE, SIZE)));
    map_new(addr + SIZE);
    post(mr, addr + SIZE - 8);
    AT("use", post(mr, addr + SIZE));
}

static void correct(void)
{
    const CUdeviceptr small = allocate(SMALL), neighbour = allocate(SMALL);
    REQUIRE(small / page_bytes() == neighbour / page_bytes());
    const struct ibv_mr *const kept = as_dmabuf(small, SMALL);
    CU(cuMemFree(neighbour));
    REQUIRE(cuMemUnmap(small, SMALL) != CUDA_SUCCESS);
    post(kept, small);

    const CUdeviceptr addr = allocate(SIZE);
    REQUIRE(as_dmabuf(addr, SIZE)); /* it stays, idle, as in a cache */
    CU(cuMemFree(addr));
    REQUIRE(allocate(SIZE) == addr);
    post(as_dmabuf(addr, SIZE), addr);
}

static void reset(void)
{
    const CUdeviceptr addr = allocate(SIZE);
    const struct ibv_mr *const mr = as_dmabuf(addr, SIZE);
    CU(cuDevicePrimaryCtxReset(0));
    post(mr, addr);
}

int main(int argc, char **argv)
{
    static const struct scene scenes[] = {
        {"dmabuf", dmabuf},
        {"peer-memory", peer_memory},
        {"async", async},
        {"as-the-runtime", as_the_runtime},
        {"unmap-one-of-two", unmap_one_of_two},
        {"correct", correct},
        {"reset", reset},
        {NULL, NULL},
    };
    CUcontext context;
    REQUIRE(argc == 3 && (library = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL)));
    CU(cuInit(0));
    CU(cuDevicePrimaryCtxRetain(&context, 0));
    CU(cuCtxPushCurrent(context));
    pd = VERB(ibv_alloc_pd)(VERB(ibv_open_device)(NULL));
    subject_play(scenes, argv[2]);
    return 0;
}
