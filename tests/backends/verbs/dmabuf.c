/* SPDX-License-Identifier: MIT */
/* Tests a program's own dma-buf on verbs, and the fall-back to peer memory. */
#include "fixture.h"
#include "shim.h"

#include <pindown/adapter.h>

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>
#if __has_include(<linux/udmabuf.h>)
#include <linux/udmabuf.h>
#endif

enum { SIZE = 256 << 10, SKEW = 4096 + 24 };

static struct {
    int file, dmabuf, last_export;
    char *pages, *addr; /* its mapping, and the address by which the program names it */
    uint32_t flags;
} buffer;

static int identify(void *ctx, const void *addr, struct pindown_memory *memory)
{
    (void)ctx;
    *memory = (struct pindown_memory){
        buffer.addr, SIZE, {1}, PINDOWN_MEMORY_OTHER, .flags = buffer.flags};
    return (uintptr_t)addr - (uintptr_t)buffer.addr < SIZE ? 0 : -ENOENT;
}

static int export_dmabuf(void *ctx, const struct pindown_memory *memory, int *fd, uint64_t *offset)
{
    (void)ctx;
    *fd = buffer.last_export = dup(buffer.dmabuf);
    *offset = (uint64_t)((char *)memory->base - buffer.addr);
    return 0;
}

static struct fixture open_with_buffer(bool accessible, uint32_t flags)
{
    buffer.dmabuf = buffer.file = memfd_create("dmabuf", MFD_ALLOW_SEALING);
    CHECK(ftruncate(buffer.file, SIZE) == 0 && fcntl(buffer.file, F_ADD_SEALS, F_SEAL_SHRINK) == 0);
    buffer.pages = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, buffer.file, 0);
    buffer.addr =
        accessible ? buffer.pages : mmap(NULL, SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(buffer.pages != MAP_FAILED && buffer.addr != MAP_FAILED);
    buffer.flags = flags;
    struct fixture fixture = fixture_open();
    const struct pindown_adapter adapter = {sizeof adapter, identify,
                                            .export_dmabuf = export_dmabuf};
    CHECK_OK(pindown_adapter_add(fixture.cache, &adapter, NULL));
    return fixture;
}

static void make_udmabuf(void)
{
#ifdef UDMABUF_CREATE
    const int device = open("/dev/udmabuf", O_RDWR | O_CLOEXEC);
    if (device < 0)
        test_skip("/dev/udmabuf: %s", strerror(errno));
    buffer.dmabuf =
        ioctl(device, UDMABUF_CREATE, &(struct udmabuf_create){(__u32)buffer.file, .size = SIZE});
    CHECK(buffer.dmabuf >= 0);
#else
    test_skip("the kernel's headers are older than udmabuf");
#endif
}

static void check_peer_reads(struct fixture *fixture)
{
    for (char round = 1; round <= 3; round++) {
        struct pindown_ref *ref;
        CHECK_OK(pindown_get(fixture->cache, buffer.addr + SKEW, 8192, PINDOWN_REMOTE_READ, &ref));
        memset(buffer.pages + SKEW + 8184, round, 8);
        CHECK_EQ(fixture_peer_tries(fixture, IBV_WR_RDMA_READ, buffer.addr + SKEW + 8184,
                                    pindown_verbs_mr(ref)->rkey),
                 0);
        CHECK(fixture->peer[0] == round && fixture->peer[7] == round);
        pindown_put(ref);
    }
    CHECK(fixture_stats(fixture).hits == 2 && shim.dmabuf_tries == 1);
    CHECK_EQ(fcntl(buffer.last_export, F_GETFD), -1);
    fixture_close(fixture);
}

TEST(a_dmabuf_is_registered_at_its_offset_and_address_and_then_closed)
{
    shim.maps_dmabuf = true;
    struct fixture fixture = open_with_buffer(false, PINDOWN_MEMORY_DMABUF_ONLY);
    check_peer_reads(&fixture);
}

/* A NIC that takes the dma-buf passes this too. */
TEST(a_real_dmabuf_that_the_nic_refuses_is_registered_by_its_address)
{
    struct fixture fixture = open_with_buffer(true, 0);
    make_udmabuf();
    check_peer_reads(&fixture);
}

static const char *const memories[] = {"gpu", "dmabuf-only", "managed", NULL};

TEST_EACH(if_no_way_works_the_error_names_what_is_missing, memories)
{
    static const uint32_t flags[] = {0, PINDOWN_MEMORY_DMABUF_ONLY, PINDOWN_MEMORY_MANAGED};
    shim.paging = PAGING_ABSENT;
    struct fixture fixture = open_with_buffer(variant == 1, flags[variant]);
    if (strncmp(ibv_get_device_name(fixture.loop.context->device), "rxe", 3) != 0 ||
        access("/sys/module/nvidia_peermem", F_OK) == 0)
        test_skip("only Soft-RoCE is known to take neither a dma-buf nor peer memory");
    make_udmabuf();
    CHECK(fixture_send(&fixture, map_bytes(4096), 4096));
    struct pindown_ref *ref;
    CHECK_EQ(pindown_get(fixture.cache, buffer.addr, SIZE, PINDOWN_LOCAL_WRITE, &ref), -EOPNOTSUPP);
    const char *const error = pindown_last_error();
    CHECK_EQ(strstr(error, "driver has no dma-buf support") != NULL, variant < 2);
    CHECK_EQ(strstr(error, "nvidia-peermem") != NULL, variant == 0);
    CHECK_EQ(strstr(error, "no on-demand paging") != NULL, variant == 2);
    CHECK(variant == 2 || fcntl(buffer.last_export, F_GETFD) == -1);
    CHECK_EQ(fixture_stats(&fixture).evictions, 0);
    fixture_close(&fixture);
}

TEST(managed_memory_is_paged_on_demand_where_the_nic_can)
{
    shim.paging = PAGING_PRETENDED;
    struct fixture fixture = open_with_buffer(true, PINDOWN_MEMORY_MANAGED);
    CHECK(fixture_send(&fixture, buffer.addr, 4096));
    CHECK(shim.last_access & IBV_ACCESS_ON_DEMAND && shim.dmabuf_tries == 0);
    fixture_close(&fixture);
}
