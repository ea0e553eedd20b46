/* SPDX-License-Identifier: MIT */
#include "gpu_buffers.h"

#include "harness.h"

#include <dlfcn.h>
#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MOST = 8 };

struct gpu_buffers gpu_buffers;
static struct gpu_buffer buffers[MOST];
static _Atomic size_t count;

const struct gpu_buffer *gpu_buffer_make(size_t len)
{
    CHECK_OP(count, <, MOST);
    const int fd = memfd_create("gpu", MFD_CLOEXEC);
    CHECK_EQ(ftruncate(fd, (off_t)len), 0);
    struct gpu_buffer *const made = &buffers[count];
    *made =
        (struct gpu_buffer){mmap(NULL, len, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
                            mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0), len, fd};
    CHECK(made->addr != MAP_FAILED && made->pages != MAP_FAILED);
    count++;
    return made;
}

static const struct gpu_buffer *buffer_at(uintptr_t addr)
{
    for (size_t i = 0; i < count; i++)
        if (addr - (uintptr_t)buffers[i].addr < buffers[i].len)
            return &buffers[i];
    return NULL;
}

static int identify(void *ctx, const void *addr, struct pindown_memory *memory)
{
    (void)ctx;
    const struct gpu_buffer *const buffer = buffer_at((uintptr_t)addr);
    if (buffer)
        *memory = (struct pindown_memory){
            buffer->addr, buffer->len, {(uint64_t)buffer->fd}, PINDOWN_MEMORY_CUDA, .device = 1};
    return buffer ? 0 : -ENOENT;
}

static int export_dmabuf(void *ctx, const struct pindown_memory *memory, int *fd, uint64_t *offset)
{
    (void)ctx;
    const struct gpu_buffer *const buffer = buffer_at((uintptr_t)memory->base);
    *fd = dup(buffer->fd);
    *offset = (uint64_t)((unsigned char *)memory->base - buffer->addr);
    return 0;
}

const struct pindown_adapter gpu_buffers_adapter = {sizeof gpu_buffers_adapter, identify,
                                                    .export_dmabuf = export_dmabuf};

void *ibv_reg_mr(void *pd, void *addr, size_t len, int access);
void *ibv_reg_mr_iova2(void *pd, void *addr, size_t len, uint64_t iova, unsigned access);
void *ibv_reg_dmabuf_mr(void *pd, uint64_t offset, size_t len, uint64_t iova, int fd, int access);

void *ibv_reg_mr_iova2(void *pd, void *addr, size_t len, uint64_t iova, unsigned access)
{
    const struct gpu_buffer *const buffer = buffer_at((uintptr_t)addr);
    if (buffer && !gpu_buffers.no_peer_memory) {
        addr = buffer->pages + ((unsigned char *)addr - buffer->addr);
        gpu_buffers.by_address++;
    }
    return ((__typeof__(ibv_reg_mr_iova2) *)dlsym(RTLD_NEXT, "ibv_reg_mr_iova2"))(pd, addr, len,
                                                                                  iova, access);
}

void *ibv_reg_mr(void *pd, void *addr, size_t len, int access)
{
    return ibv_reg_mr_iova2(pd, addr, len, (uintptr_t)addr, (unsigned)access);
}

void *ibv_reg_dmabuf_mr(void *pd, uint64_t offset, size_t len, uint64_t iova, int fd, int access)
{
    char *const pages = mmap(NULL, offset + len, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    gpu_buffers.by_dmabuf++;
    return pages == MAP_FAILED ? NULL
                               : ibv_reg_mr_iova2(pd, pages + offset, len, iova, (unsigned)access);
}
