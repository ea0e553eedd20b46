/* SPDX-License-Identifier: MIT */
#include "gpu.h"

#include "scenarios/memory_calls.h"
#include "support/harness.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { PAGES = GPU_BUFFERS * BUFFER_PAGES };

static int identify(void *ctx, const void *addr, struct pindown_memory *memory)
{
    const struct gpu *const gpu = ctx;
    const size_t page = (size_t)getpagesize(), step = gpu->one_id ? BUFFER_PAGES : 1;
    const size_t index = ((uintptr_t)addr - (uintptr_t)gpu->pages) / page / step * step;
    if (index >= PAGES)
        return -ENOENT;
    *memory = (struct pindown_memory){gpu->pages + index * page,
                                      step * page,
                                      {gpu->ids[index], index},
                                      PINDOWN_MEMORY_OTHER,
                                      (uint32_t)(index / BUFFER_PAGES),
                                      .flags = index < BUFFER_PAGES ? PINDOWN_MEMORY_REVOCABLE : 0};
    return 0;
}

static int has_ids(void *ctx, const void *addr, const uint64_t ids[3])
{
    struct pindown_memory memory;
    return identify(ctx, addr, &memory) == 0 && memory.ids[0] == ids[0] && memory.ids[1] == ids[1];
}

const struct pindown_adapter gpu_adapter = {sizeof gpu_adapter, identify, .has_ids = has_ids};

void gpu_start(struct gpu *gpu)
{
    const size_t len = PAGES * (size_t)getpagesize();
    gpu->fd = memfd_create("gpu", MFD_CLOEXEC);
    CHECK_EQ(ftruncate(gpu->fd, (off_t)len), 0);
    gpu->pages = mmap(NULL, len, READ_WRITE, MAP_SHARED, gpu->fd, 0);
    CHECK(gpu->pages != MAP_FAILED);
}

/* A get may race with this, so an id that was read before the pages had changed must not last. */
void gpu_release(struct gpu *gpu, const char *buffer, struct rng *rng)
{
    const long page = getpagesize(), skipped = random_below(rng, BUFFER_PAGES);
    const long first = (buffer - gpu->pages) / page + skipped;
    const long count = 1 + random_below(rng, BUFFER_PAGES - (unsigned)skipped);
    CHECK_EQ(raw_syscall(SYS_fallocate, gpu->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                         first * page, count * page, 0, 0),
             0);
    for (long i = first; i < first + count; i++)
        gpu->ids[i]++;
}
