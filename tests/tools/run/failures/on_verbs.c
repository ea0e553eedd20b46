/* SPDX-License-Identifier: MIT */
/* The device of failing.h on Soft-RoCE, and the failures that only verbs has. */
#include "failing.h"

#include <fcntl.h>
#include <infiniband/verbs.h>
#include <liburing.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

enum { HUGE_PAGE = 2 << 20, VIDEO_MEMORY = 0xa0000 };

static struct ibv_pd *pd;

void device_open(void)
{
    struct ibv_device **const devices = ibv_get_device_list(NULL);
    REQUIRE(devices && *devices);
    struct ibv_context *const context = ibv_open_device(*devices);
    REQUIRE(context && (pd = ibv_alloc_pd(context)));
}

static int error_of(const struct ibv_mr *mr)
{
    return mr ? 0 : errno;
}

int device_pin(void *addr, size_t len)
{
    return error_of(ibv_reg_mr(pd, addr, len, IBV_ACCESS_LOCAL_WRITE));
}

/* Read-only memory is fine without write access, so the page after it is at fault. */
static void only_reading(void)
{
    device_open();
    char *const buffer = map_pages(3, PROT_READ);
    REQUIRE(munmap(buffer + page_bytes(), page_bytes()) == 0);
    FAILS(EFAULT, error_of(ibv_reg_mr_iova(pd, buffer, 3 * page_bytes(), 0, 0)));
}

static void zero_limit(void)
{
    become_limited_user();
    device_open();
    REQUIRE(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){0, 0}) == 0);
    FAILS(EPERM, device_pin(map_buffer(NULL), 1));
}

/* A ring's buffers count against verbs, but regions do not count against io_uring. */
static void with_a_ring(void)
{
    become_limited_user();
    device_open();
    struct io_uring rings[2];
    const struct iovec buffer = {map_pages(200, PROT_READ | PROT_WRITE), 200 * page_bytes()};
    REQUIRE(io_uring_queue_init(1, &rings[0], 0) == 0 && io_uring_queue_init(1, &rings[1], 0) == 0);
    REQUIRE(device_pin(buffer.iov_base, 100 * page_bytes()) == 0);
    REQUIRE(io_uring_register_buffers(&rings[0], &buffer, 1) == 0);
    REQUIRE(io_uring_register_buffers(&rings[1], &buffer, 1) == -ENOMEM);
    REQUIRE(device_pin(buffer.iov_base, 1) == ENOMEM);
}

static void too_large(void)
{
    device_open();
    FAILS(EINVAL, device_pin(map_buffer(NULL), SIZE_MAX));
}

static void empty(void)
{
    device_open();
    FAILS(EINVAL, device_pin(map_buffer(NULL), 0));
}

static void bad_access(void)
{
    device_open();
    FAILS(EINVAL, error_of(ibv_reg_mr(pd, map_buffer(NULL), 1, IBV_ACCESS_REMOTE_WRITE)));
}

static void on_demand(void)
{
    device_open();
    FAILS(EOPNOTSUPP, error_of(ibv_reg_mr(pd, map_buffer(NULL), 1, IBV_ACCESS_ON_DEMAND)));
}

static void dmabuf(void)
{
    device_open();
    FAILS(EOPNOTSUPP, error_of(ibv_reg_dmabuf_mr(pd, 0, 1, 0, STDIN_FILENO, 0)));
}

static void rereg(void)
{
    device_open();
    struct ibv_mr *const mr = ibv_reg_mr(pd, map_buffer(NULL), 1, 0);
    const int flags = IBV_REREG_MR_CHANGE_TRANSLATION;
    REQUIRE(mr);
    FAILS(EOPNOTSUPP, ibv_rereg_mr(mr, flags, NULL, map_buffer(NULL), 2, 0) ? errno : 0);
}

static void device_memory(void)
{
    device_open();
    const int fd = open("/dev/mem", O_RDWR);
    void *const memory = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_SHARED, fd, VIDEO_MEMORY);
    REQUIRE(memory != MAP_FAILED);
    FAILS(EFAULT, device_pin(memory, 1));
}

static char *map_huge_page(void)
{
    char *const page = mmap(NULL, HUGE_PAGE, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB, -1, 0);
    REQUIRE(page != MAP_FAILED);
    return page;
}

/* Newer libibverbs makes no marks on a kernel that needs none, unless it is told to. */
static void open_with_marks(void)
{
    REQUIRE(setenv("RDMAV_USE_MADVISE", "1", 1) == 0 && ibv_fork_init() == 0);
    device_open();
}

static void fork_marks(void)
{
    open_with_marks();
    FAILS(EINVAL, device_pin(map_huge_page(), page_bytes()));
}

static void fork_marks_cured(void)
{
    REQUIRE(setenv("RDMAV_HUGEPAGES_SAFE", "1", 1) == 0);
    open_with_marks();
    REQUIRE(device_pin(map_huge_page(), page_bytes()) == 0);
}

/* The errno and the memory are those of fork_marks(), but an undefined flag is the cause. */
static void huge_without_marks(void)
{
    device_open();
    FAILS(EINVAL, error_of(ibv_reg_mr(pd, map_huge_page(), page_bytes(), 1 << 15)));
}

static void marked_hole(void)
{
    open_with_marks();
    char *const buffer = map_buffer(NULL);
    REQUIRE(munmap(buffer + page_bytes(), page_bytes()) == 0);
    FAILS(ENOMEM, device_pin(buffer, buffer_bytes()));
}

/* The test has made the cgroup, below one that has room for a domain and two regions. */
static void full_cgroup(void)
{
    REQUIRE(dprintf(open("/sys/fs/cgroup/job/rank/cgroup.procs", O_WRONLY), "0") == 1);
    device_open();
    char *const buffer = map_buffer(NULL);
    REQUIRE(device_pin(buffer, 1) == 0 && device_pin(buffer, 1) == 0);
    FAILS(EAGAIN, device_pin(buffer, 1));
}

const struct scene device_scenes[] = {
    {"only-reading", only_reading},
    {"zero-limit", zero_limit},
    {"with-a-ring", with_a_ring},
    {"too-large", too_large},
    {"empty", empty},
    {"bad-access", bad_access},
    {"on-demand", on_demand},
    {"dmabuf", dmabuf},
    {"rereg", rereg},
    {"device-memory", device_memory},
    {"fork-marks", fork_marks},
    {"fork-marks-cured", fork_marks_cured},
    {"huge-without-marks", huge_without_marks},
    {"marked-hole", marked_hole},
    {"full-cgroup", full_cgroup},
    {NULL, NULL},
};
