/* SPDX-License-Identifier: MIT */
/* The device of failing.h on the stand-in of small_device.h. */
#include "failing.h"
#include "small_device.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

static struct ibv_pd pd;

void device_open(void)
{
    static struct ibv_device device = {.name = "small0"};
    pd.context = ibv_open_device(&device);
}

int device_pin(void *addr, size_t len)
{
    return ibv_reg_mr_iova2(&pd, addr, len, 0, IBV_ACCESS_LOCAL_WRITE) ? 0 : errno;
}

static int pin_dmabuf(int fd, uint64_t offset, int error)
{
    device_open();
    small_device_refuse(error);
    return ibv_reg_dmabuf_mr(&pd, offset, buffer_bytes(), 0, fd, 0) ? 0 : errno;
}

static void fill_device(size_t regions)
{
    device_open();
    for (size_t i = 0; i < regions; i++)
        REQUIRE(device_pin(map_buffer(NULL), 1) == 0);
    small_device_refuse(ENOMEM);
    FAILS(ENOMEM, device_pin(map_buffer(NULL), 1));
}

static void all_regions(void)
{
    fill_device(SMALL_MAX_MR);
}

static void regions_to_spare(void)
{
    fill_device(SMALL_MAX_MR - 1);
}

/* The call exceeds the lock limit, but the limit does not bind this process. */
static void privileged(void)
{
    REQUIRE(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){0, 0}) == 0);
    if (mlock(map_buffer(NULL), 1) != 0)
        subject_skip("this process lacks CAP_IPC_LOCK");
    fill_device(0);
}

static void too_large(void)
{
    device_open();
    small_device_refuse(EINVAL);
    FAILS(EINVAL, device_pin(map_buffer(NULL), SMALL_MAX_MR_SIZE + 1));
}

/* The range is that of the region, since the call changes only the access. */
static void rereg_for_writing(void)
{
    device_open();
    struct ibv_mr *const mr = ibv_reg_mr_iova2(&pd, map_pages(1, PROT_READ), 1, 0, 0);
    const int flags = IBV_REREG_MR_CHANGE_ACCESS;
    REQUIRE(mr);
    small_device_refuse(EFAULT);
    FAILS(EFAULT, ibv_rereg_mr(mr, flags, NULL, NULL, 0, IBV_ACCESS_LOCAL_WRITE) ? errno : 0);
}

static void probe(void)
{
    FAILS(EBADF, pin_dmabuf(-1, 0, EBADF));
}

static void closed_dmabuf(void)
{
    const int fd = dup(STDIN_FILENO);
    REQUIRE(close(fd) == 0);
    FAILS(EBADF, pin_dmabuf(fd, 0, EBADF));
}

static void not_dmabuf(void)
{
    FAILS(EINVAL, pin_dmabuf(STDIN_FILENO, 0, EINVAL));
}

/* This is struct udmabuf_create, which the headers of Linux 4.18 lack. */
struct udmabuf {
    uint32_t memfd, flags;
    uint64_t offset, size;
};

static int make_dmabuf(void)
{
    const int memory = memfd_create("dmabuf", MFD_ALLOW_SEALING);
    REQUIRE(ftruncate(memory, (off_t)buffer_bytes()) == 0);
    REQUIRE(fcntl(memory, F_ADD_SEALS, F_SEAL_SHRINK) == 0);
    const struct udmabuf create = {.memfd = (uint32_t)memory, .size = buffer_bytes()};
    const int fd = ioctl(open("/dev/udmabuf", O_RDWR), _IOW('u', 0x42, struct udmabuf), &create);
    REQUIRE(fd >= 0);
    return fd;
}

static void past_dmabuf(void)
{
    FAILS(EINVAL, pin_dmabuf(make_dmabuf(), page_bytes(), EINVAL));
}

static void whole_dmabuf(void)
{
    FAILS(EINVAL, pin_dmabuf(make_dmabuf(), 0, EINVAL));
}

const struct scene device_scenes[] = {
    {"all-regions", all_regions},
    {"regions-to-spare", regions_to_spare},
    {"privileged", privileged},
    {"too-large", too_large},
    {"rereg-for-writing", rereg_for_writing},
    {"probe", probe},
    {"closed-dmabuf", closed_dmabuf},
    {"not-dmabuf", not_dmabuf},
    {"past-dmabuf", past_dmabuf},
    {"whole-dmabuf", whole_dmabuf},
    {NULL, NULL},
};
