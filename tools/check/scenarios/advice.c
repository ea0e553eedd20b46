/* SPDX-License-Identifier: MIT */
/* Scenarios that discard pages with madvise and its relatives. */
#include "groups.h"
#include "run.h"

#include <dlfcn.h>
#include <errno.h>
#include <liburing.h>
#include <sys/syscall.h>
#include <unistd.h>

static void advise(struct run *run, int advice, const char *call)
{
    run_need(run, madvise(run->addr, run->len, advice) == 0, call);
}

static void dontneed(struct run *run)
{
    advise(run, MADV_DONTNEED, "MADV_DONTNEED");
}

static void dontneed_locked(struct run *run)
{
    run_need(run, mlock(run->addr, run->len) == 0, "mlock");
    advise(run, ADVICE_DONTNEED_LOCKED, "MADV_DONTNEED_LOCKED");
}

static void free_and_reclaim(struct run *run)
{
    advise(run, MADV_FREE, "MADV_FREE");
    advise(run, ADVICE_PAGEOUT, "MADV_PAGEOUT");
}

static void map_shared(struct run *run)
{
    const int flags = MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED;
    run_need(run, mmap(run->addr, run->len, READ_WRITE, flags, -1, 0) != MAP_FAILED, "mmap");
}

static void remove_pages(struct run *run)
{
    advise(run, MADV_REMOVE, "MADV_REMOVE");
}

static void guard(struct run *run)
{
    advise(run, ADVICE_GUARD_INSTALL, "MADV_GUARD_INSTALL");
    const long result =
        raw_syscall(SYS_madvise, (long)run->addr, (long)run->len, ADVICE_GUARD_REMOVE, 0, 0, 0);
    run_need(run, result == 0, "MADV_GUARD_REMOVE");
}

/* libc ignores POSIX_MADV_DONTNEED, and hands any other advice to the kernel. */
static void posix_advice(struct run *run)
{
    errno = posix_madvise(run->addr, run->len, ADVICE_DONTNEED_LOCKED);
    run_need(run, errno == 0, "posix_madvise(MADV_DONTNEED_LOCKED)");
}

static void open_own_process(struct run *run)
{
    run->fd = (int)syscall(NR_PIDFD_OPEN, getpid(), 0);
    run_need(run, run->fd >= 0, "pidfd_open");
}

static void process_advice(struct run *run)
{
    ssize_t (*call)(int, const struct iovec *, size_t, int, unsigned);
    *(void **)&call = dlsym(RTLD_DEFAULT, "process_madvise");
    if (!call)
        run_end(run, VERDICT_UNAVAILABLE, "this C library has no process_madvise");
    /* The buffer comes second, since a monitor must look at every range. */
    const struct iovec ranges[] = {{run_map(run), run->page}, {run->addr, run->len}};
    run_need(run, call(run->fd, ranges, 2, MADV_DONTNEED, 0) > 0, "process_madvise(MADV_DONTNEED)");
}

static int advise_through(struct io_uring *ring, void *addr, size_t len)
{
    io_uring_prep_madvise(io_uring_get_sqe(ring), addr, (off_t)len, MADV_DONTNEED);
    struct io_uring_cqe *cqe;
    int result = io_uring_submit(ring);
    if (result >= 0)
        result = io_uring_wait_cqe(ring, &cqe);
    return result < 0 ? result : cqe->res;
}

static void uring_advice(struct run *run)
{
    struct io_uring ring;
    errno = -io_uring_queue_init(1, &ring, 0);
    run_need(run, errno == 0, "io_uring_setup");
    const int result = advise_through(&ring, run->addr, run->len);
    io_uring_queue_exit(&ring);
    errno = -result;
    run_need(run, result == 0, "IORING_OP_MADVISE");
}

const struct scenario advice_scenarios[] = {
    {"dontneed", "advice", "MADV_DONTNEED", .replace = dontneed},
    {"dontneed-locked", "advice", "MADV_DONTNEED_LOCKED after mlock", .replace = dontneed_locked},
    {"madv-free", "advice", "MADV_FREE, then reclaim", .replace = free_and_reclaim},
    {"madv-remove", "advice", "MADV_REMOVE on shared memory", .prepare = map_shared,
     .replace = remove_pages},
    {"guard-install", "advice", "MADV_GUARD_INSTALL", .replace = guard},
    {"posix-madvise", "advice", "discard through posix_madvise", .replace = posix_advice},
    {"process-madvise", "advice", "discard through process_madvise", .prepare = open_own_process,
     .replace = process_advice},
    {"uring-madvise", "advice", "discard through IORING_OP_MADVISE", .replace = uring_advice},
    {0},
};
