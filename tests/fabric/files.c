/* SPDX-License-Identifier: MIT */
/* Tests regions of files and DAX devices, and what makes them durable. */
#include "pair.h"

#include <endian.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { LEN = 2 * MIB + 8 * KIB, CACHESTAT = 451 };

static atomic_int sync_error, syncs;
static pthread_mutex_t sync_gate = PTHREAD_MUTEX_INITIALIZER;

/* This replaces libc's fdatasync(), so that a test can hold a sync back or make one fail. */
int fdatasync(int fildes)
{
    syncs++;
    pthread_mutex_lock(&sync_gate);
    pthread_mutex_unlock(&sync_gate);
    errno = atomic_exchange(&sync_error, 0);
    return errno ? -1 : (int)syscall(SYS_fdatasync, fildes);
}

static struct pindown_remote *share(const struct pair *p, int fd, uint64_t offset, unsigned flags)
{
    struct pindown_region *region = NULL;
    CHECK_OK(pindown_region_expose_file(p->b, fd, offset, 0, READ_WRITE, flags, &region));
    return pair_remote(p, region);
}

static int persist(struct pindown_remote *remote, uint64_t len)
{
    return pindown_remote_flush(remote, 0, len, PINDOWN_FLUSH_PERSISTENT, LONG_MS, PINDOWN_BLOCK);
}

static struct pindown_remote_info info_on(const struct pindown_remote *remote)
{
    struct pindown_remote_info info = {.size = sizeof info};
    CHECK_OK(pindown_remote_describe(remote, &info));
    return info;
}

TEST(a_file_is_written_read_and_committed_at_an_offset)
{
    struct pair p;
    const int fd = make_file(LEN + 4);
    pair_open(&p, default_options());
    struct pindown_remote *const remote = share(&p, fd, 4, PINDOWN_REGION_PERSISTENT);
    const struct pindown_remote_info info = info_on(remote);
    CHECK(info.len == LEN && !info.one_sided && info.persistent == PINDOWN_METHOD_TARGET_SIDE);
    unsigned char *const from = make_buffer(LEN, 1), *const to = make_buffer(LEN, 0);
    CHECK_OK(pindown_remote_write(remote, 0, from, 100, -1, PINDOWN_BLOCK));
    CHECK_OK(pindown_remote_write(remote, 100, from + 100, LEN - 100, -1, PINDOWN_BLOCK));
    CHECK(pread(fd, to, LEN, 4) == LEN && holds(to, LEN, 1));
    fill(to, LEN, 0);
    CHECK_OK(pindown_remote_read(remote, 0, to, LEN - 100, -1, PINDOWN_BLOCK));
    CHECK_OK(pindown_remote_read(remote, LEN - 100, to + LEN - 100, 100, -1, PINDOWN_BLOCK));
    CHECK(holds(to, LEN, 1));
    CHECK_OK(pindown_remote_commit(remote, 4, 0x0102, -1, PINDOWN_BLOCK));
    CHECK(pread(fd, to, 8, 8) == 8 && memcmp(to, "\2\1\0\0\0\0\0\0", 8) == 0);
    pair_close(&p);
}

static uint64_t unwritten_pages(int fd)
{
    const uint64_t range[2] = {0, 0};
    struct {
        uint64_t cached, dirty, writeback, evicted, recently_evicted;
    } pages;
    if (syscall(CACHESTAT, fd, range, &pages, 0) != 0)
        test_skip("cachestat() needs Linux 6.5");
    return pages.dirty + pages.writeback;
}

/* The second round matters: a NIC's write to a page that was cleaned would not dirty it again. */
TEST(a_persistent_flush_leaves_clean_pages_and_the_bytes_on_disk)
{
    struct pair p;
    const int fd = make_file(LEN);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    const int direct = open(path, O_RDONLY | O_DIRECT | O_CLOEXEC);
    if (!getenv("TEST_DISK") && (direct < 0 || pwrite(fd, "x", 1, 0) != 1 || !unwritten_pages(fd)))
        test_skip("this file system does not show dirty pages, or has no O_DIRECT");
    pair_open(&p, default_options());
    struct pindown_remote *const remote = share(&p, fd, 0, 0);
    unsigned char *const from = make_buffer(LEN, 0), *const to = make_buffer(LEN, 0);
    for (int round = 1; round <= 2; round++) {
        /*
         * The control is that pages stay dirty without a persistent flush. Another process's sync
         * may clean them, so it gets several tries.
         */
        int tries = 0;
        do {
            CHECK_OP(++tries, <, 10);
            fill(from, LEN, round);
            CHECK_OK(pindown_remote_write(remote, 0, from, LEN, -1, PINDOWN_BLOCK));
            CHECK_OK(
                pindown_remote_flush(remote, 0, LEN, PINDOWN_FLUSH_VISIBLE, -1, PINDOWN_BLOCK));
        } while (!unwritten_pages(fd));
        CHECK_OK(persist(remote, LEN));
        CHECK_EQ(unwritten_pages(fd), 0);
        CHECK(pread(direct, to, LEN, 0) == LEN && holds(to, LEN, round));
    }
    pair_close(&p);
}

TEST(a_failed_sync_reaches_every_caller_and_holds_the_commit_back)
{
    struct pair p;
    const int fd = make_file(16);
    pair_open(&p, default_options());
    struct pindown_region *region = NULL;
    CHECK_OK(pindown_region_expose_file(p.b, fd, 0, 0, READ_WRITE, 0, &region));
    struct pindown_remote *const remote = pair_remote(&p, region);
    sync_error = EDQUOT;
    pthread_mutex_lock(&sync_gate);
    CHECK_OK(pindown_remote_write(remote, 8, "record", 6, -1, NULL));
    CHECK_OK(pindown_remote_flush(remote, 8, 6, PINDOWN_FLUSH_PERSISTENT, -1, NULL));
    CHECK_OK(pindown_remote_commit(remote, 0, 6, -1, NULL));
    while (!syncs)
        usleep(1000);
    /* The target serves other threads while one is in the sync. */
    CHECK_OK(pindown_fabric_inject(p.a, p.to_b, NULL, 0));
    CHECK_OK(pindown_fabric_recv_wait(p.b, p.to_a, NULL, 0, LONG_MS, NULL));
    pthread_mutex_unlock(&sync_gate);
    CHECK_EQ(next_completion(p.a).error, 0);
    CHECK_EQ(next_completion(p.a).error, -EDQUOT);
    CHECK_EQ(next_completion(p.a).error, -ECANCELED);
    uint64_t word = 1;
    CHECK(pread(fd, &word, 8, 0) == 8 && word == 0);
    CHECK_FAILS(persist(pair_remote(&p, region), 16), -EDQUOT, "could not persist");
    pair_close(&p);
}

TEST(a_file_that_shrinks_fails_the_write_and_every_later_flush)
{
    struct pair p;
    const int fd = make_file(LEN);
    pair_open(&p, default_options());
    struct pindown_remote *const remote = share(&p, fd, 0, 0);
    unsigned char *const buffer = make_buffer(LEN, 1);
    CHECK_EQ(ftruncate(fd, MIB), 0);
    CHECK_FAILS(pindown_remote_read(remote, 0, buffer, LEN, -1, PINDOWN_BLOCK), -ERANGE, "file");
    CHECK_OK(persist(remote, 8));
    CHECK_FAILS(pindown_remote_write(remote, 0, buffer, LEN, -1, PINDOWN_BLOCK), -ERANGE, "file");
    CHECK_EQ(lseek(fd, 0, SEEK_END), MIB);
    for (int i = 0; i < 2; i++)
        CHECK_FAILS(persist(remote, 8), -EIO, "earlier write");
    pair_close(&p);
}

TEST(a_full_disk_reaches_the_writer)
{
    if (!getenv("TEST_DISK_IS_SCRATCH"))
        test_skip("it needs a disk of its own to fill");
    struct pair p;
    const int fd = make_file(LEN), filler = make_file(0);
    for (off_t end = 0, step = 64 * MIB; step >= 4 * KIB;)
        if (fallocate(filler, 0, end, step) == 0)
            end += step;
        else
            step /= 2;
    pair_open(&p, default_options());
    struct pindown_remote *const remote = share(&p, fd, 0, 0);
    CHECK_EQ(pindown_remote_write(remote, 0, make_buffer(LEN, 1), LEN, -1, PINDOWN_BLOCK), -ENOSPC);
    CHECK(persist(remote, LEN) != 0);
    pair_close(&p);
}

TEST(files_that_cannot_do_it_are_refused)
{
    struct pair p;
    const int memory = memfd_create("region", MFD_CLOEXEC), fd = make_file(8 * KIB);
    CHECK_EQ(ftruncate(memory, 8), 0);
    pair_open(&p, default_options());
    struct pindown_region *r;
    CHECK_FAILS(
        pindown_region_expose_file(p.b, memory, 0, 0, READ_WRITE, PINDOWN_REGION_PERSISTENT, &r),
        -EOPNOTSUPP, "volatile");
    CHECK_FAILS(persist(share(&p, memory, 0, 0), 8), -EOPNOTSUPP, "volatile");
    CHECK_FAILS(
        pindown_region_expose_file(p.b, fd, 0, 0, READ_WRITE, PINDOWN_REGION_NIC_PERSISTS, &r),
        -EOPNOTSUPP, "DAX");
    CHECK_FAILS(pindown_region_expose_file(p.b, memory, 1, 8, READ_WRITE, 0, &r), -ERANGE, "end");
    CHECK_FAILS(pindown_region_expose_file(p.b, memory, 8, 0, READ_WRITE, 0, &r), -EINVAL,
                "no byte");
    CHECK_FAILS(pindown_region_expose_file(p.b, open("/dev/null", O_RDWR), 0, 0, READ_WRITE, 0, &r),
                -EINVAL, "neither");
    CHECK_FAILS(
        pindown_region_expose_file(p.b, open("/proc/self/exe", O_RDONLY), 0, 0, READ_WRITE, 0, &r),
        -EBADF, "not open for");
    if (on_verbs()) {
        void *const mapped = mmap(NULL, 8 * KIB, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
        CHECK(mapped != MAP_FAILED && pindown_region_expose(p.b, mapped, 8, READ_WRITE, &r) != 0);
    }
    CHECK_EQ(fcntl(fd, F_SETFL, O_APPEND), 0);
    CHECK_FAILS(pindown_region_expose_file(p.b, fd, 0, 0, READ_WRITE, 0, &r), -EBADF, "O_APPEND");
    pair_close(&p);
}

TEST(dax_is_flushed_by_a_read_only_where_the_nic_persists)
{
    const char *const device = getenv("TEST_SCRATCH_DAX");
    if (!device)
        test_skip("TEST_SCRATCH_DAX names no DAX device to overwrite");
    const int fd = open(device, O_RDWR | O_CLOEXEC);
    const char *const view = mmap(NULL, 2 * MIB, PROT_READ, MAP_SHARED, fd, 0);
    CHECK(view != MAP_FAILED);
    struct pair p;
    pair_open(&p, default_options());
    for (int declared = 0; declared < 2; declared++) {
        struct pindown_region *region = NULL;
        CHECK_OK(pindown_region_expose_file(
            p.b, fd, 4 * KIB, MIB, READ_WRITE,
            PINDOWN_REGION_PERSISTENT | (declared ? PINDOWN_REGION_NIC_PERSISTS : 0), &region));
        struct pindown_remote *const remote = pair_remote(&p, region);
        CHECK_EQ(info_on(remote).persistent, declared && on_verbs()
                                                 ? PINDOWN_METHOD_READ_AFTER_WRITE
                                                 : PINDOWN_METHOD_TARGET_SIDE);
        const uint64_t seed = (uint64_t)getpid() * 2 + declared;
        CHECK_OK(pindown_remote_write(remote, 8, make_buffer(MIB, seed), MIB - 8, -1, NULL));
        CHECK_OK(pindown_remote_flush(remote, 8, MIB - 8, PINDOWN_FLUSH_PERSISTENT, -1, NULL));
        CHECK_OK(pindown_remote_commit(remote, 0, seed, -1, NULL));
        CHECK_OK(persist(remote, 8));
        for (int i = 0; i < 3; i++)
            CHECK_EQ(next_completion(p.a).error, 0);
        CHECK(holds(view + 4 * KIB + 8, MIB - 8, seed));
        CHECK_EQ(le64toh(*(const uint64_t *)(view + 4 * KIB)), seed);
        CHECK_OK(pindown_region_withdraw(region));
    }
    pair_close(&p);
}
