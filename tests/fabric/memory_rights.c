/* SPDX-License-Identifier: MIT */
/* Tests that no region gives a peer an access at which the target would crash. */
#include "pair.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { SHORT = 5, LONG = 999, GUARD_INSTALL = 102 };

static const char *const kernels[] = {"new_kernel", "old_kernel", NULL};

static size_t in_pages(size_t count)
{
    return count * (size_t)getpagesize();
}

/* From now on this thread's calls fail if the bits "mask" of one argument are "value". */
static void deny(uint32_t call, uint32_t argument, uint32_t mask, uint32_t value, uint32_t error)
{
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 4),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args) + 8 * argument),
        BPF_STMT(BPF_ALU | BPF_AND | BPF_K, mask),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    const struct sock_fprog program = {sizeof code / sizeof *code, code};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program))
        test_skip("no seccomp filter");
}

/* An old kernel has no ioctl on the files of /proc/PID. */
static struct pindown_fabric *open_on(bool old_kernel)
{
    struct pindown_fabric *const fabric = open_endpoint(default_options());
    if (old_kernel)
        deny(SYS_ioctl, 1, 0xfffe, _IO('f', 16), ENOTTY);
    return fabric;
}

static int try_exposing(struct pindown_fabric *fabric, const void *addr, size_t len,
                        unsigned access)
{
    struct pindown_region *region = NULL;
    const int error = pindown_region_expose(fabric, (void *)addr, len, access, &region);
    CHECK_OK(pindown_region_withdraw(region));
    return error;
}

static void check_one_bad_page(struct pindown_fabric *f, size_t count, size_t bad)
{
    const size_t page = in_pages(1), len = in_pages(count), before = in_pages(bad);
    unsigned char *const memory = make_buffer(len, 0);
    CHECK_EQ(mprotect(memory + before, page, PROT_READ), 0);
    CHECK_FAILS(try_exposing(f, memory, len, PINDOWN_REMOTE_WRITE), -EFAULT, "read-only");
    CHECK_FAILS(try_exposing(f, memory + 1, before, READ_WRITE), -EFAULT, "read-only");
    CHECK_OK(try_exposing(f, memory + 1, before - 1, READ_WRITE));
    CHECK_OK(try_exposing(f, memory, len, PINDOWN_REMOTE_READ));
    CHECK_EQ(mprotect(memory + before, page, PROT_NONE), 0);
    CHECK_EQ(try_exposing(f, memory, len, PINDOWN_REMOTE_READ), -EFAULT);
    CHECK_OK(try_exposing(f, memory, before, READ_WRITE));
    free_buffer(memory, len);
}

TEST_EACH(protected_pages_are_not_exposed, kernels)
{
    static const char constant[] = "in the program's image";
    struct pindown_fabric *const f = open_on(variant);
    CHECK_FAILS(try_exposing(f, constant, sizeof constant, READ_WRITE), -EFAULT, "read-only");
    check_one_bad_page(f, SHORT, 2);
    check_one_bad_page(f, SHORT, SHORT - 1);
    check_one_bad_page(f, LONG, 2);
    check_one_bad_page(f, LONG, LONG - 1);
    CHECK_OK(pindown_fabric_close(f));
}

TEST(protected_pages_are_found_without_proc)
{
    struct pindown_fabric *const f = open_endpoint(default_options());
    deny(SYS_openat, 2, O_ACCMODE, O_RDONLY, ENOENT);
    check_one_bad_page(f, SHORT, 2);
    check_one_bad_page(f, LONG, LONG - 1);
    /* LeakSanitizer could not read /proc either. */
    _exit(0);
}

TEST_EACH(a_mapping_is_not_exposed_past_the_end_of_its_file, kernels)
{
    struct pindown_fabric *const f = open_on(variant);
    const int fd = memfd_create("short", MFD_CLOEXEC);
    CHECK_EQ(ftruncate(fd, (off_t)in_pages(2)), 0);
    for (int shared = 0; shared < 2; shared++) {
        /* Ordinary memory follows the mapping, so that the range's last page shows nothing. */
        unsigned char *const memory = make_buffer(in_pages(LONG), 0);
        CHECK(mmap(memory, in_pages(3), PROT_READ | PROT_WRITE,
                   MAP_FIXED | (shared ? MAP_SHARED : MAP_PRIVATE), fd, 0) == memory);
        CHECK_FAILS(try_exposing(f, memory, in_pages(2) + 1, READ_WRITE), -EFAULT,
                    "end of its file");
        CHECK_FAILS(try_exposing(f, memory, in_pages(LONG), PINDOWN_REMOTE_READ), -EFAULT,
                    "end of its file");
        CHECK_OK(try_exposing(f, memory, in_pages(2), READ_WRITE));
    }
    CHECK_OK(pindown_fabric_close(f));
}

TEST(a_guard_page_is_not_exposed)
{
    unsigned char *const memory = make_buffer(in_pages(LONG), 0);
    uint64_t entry = 0;
    const off_t at = (off_t)((uintptr_t)memory / in_pages(1) + 2) * 8;
    if (madvise(memory + in_pages(2), in_pages(1), GUARD_INSTALL) != 0 ||
        pread(open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC), &entry, 8, at) != 8 ||
        !(entry >> 58 & 1))
        test_skip("the kernel shows guard pages from Linux 6.15");
    struct pindown_fabric *const f = open_endpoint(default_options());
    CHECK_FAILS(try_exposing(f, memory + 1, in_pages(LONG) - 1, READ_WRITE), -EFAULT, "guard");
    CHECK_OK(try_exposing(f, memory + 1, in_pages(2) - 1, READ_WRITE));
    CHECK_OK(pindown_fabric_close(f));
}

TEST_EACH(exposing_leaves_a_large_range_untouched, kernels)
{
    enum { COUNT = 1 << 16 };
    if (on_verbs())
        test_skip("a NIC pins every page");
    struct pindown_fabric *const f = open_on(variant);
    unsigned char *const memory = make_buffer(in_pages(COUNT), 0);
    madvise(memory, in_pages(COUNT), MADV_NOHUGEPAGE);
    CHECK_OK(try_exposing(f, memory, in_pages(COUNT), READ_WRITE));
    static unsigned char resident[COUNT];
    CHECK_EQ(mincore(memory, in_pages(COUNT), resident), 0);
    int touched = 0;
    for (size_t i = 0; i < COUNT; i++)
        touched += resident[i] & 1;
    CHECK_OP(touched, <=, 2);
    CHECK_OK(pindown_fabric_close(f));
}

TEST(a_write_past_the_file_size_limit_is_the_peers_error)
{
    struct pair p;
    const int fd = make_file(2 * MIB);
    pair_open(&p, default_options());
    struct pindown_region *region = NULL;
    CHECK_OK(pindown_region_expose_file(p.b, fd, 8, 0, READ_WRITE, 0, &region));
    struct pindown_remote *const remote = pair_remote(&p, region);
    CHECK_EQ(setrlimit(RLIMIT_FSIZE, &(const struct rlimit){MIB, MIB}), 0);
    CHECK_OK(pindown_remote_write(remote, MIB - 9, "x", 1, LONG_MS, PINDOWN_BLOCK));
    CHECK_EQ(pindown_remote_write(remote, MIB - 8, "x", 1, LONG_MS, PINDOWN_BLOCK), -EFBIG);
    pair_close(&p);
}
