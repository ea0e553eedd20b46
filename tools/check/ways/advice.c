/* SPDX-License-Identifier: MIT */
#include "trial.h"

#include <dlfcn.h>
#include <errno.h>
#include <liburing.h>
#include <sys/syscall.h>
#include <unistd.h>

static void advise(struct trial *trial, int advice, const char *call)
{
    trial_need(trial, madvise(trial->addr, trial->len, advice) == 0, call);
}

static void dontneed(struct trial *trial)
{
    advise(trial, MADV_DONTNEED, "MADV_DONTNEED");
}

static void dontneed_locked(struct trial *trial)
{
    trial_need(trial, mlock(trial->addr, trial->len) == 0, "mlock");
    advise(trial, ADVICE_DONTNEED_LOCKED, "MADV_DONTNEED_LOCKED");
}

static void free_and_reclaim(struct trial *trial)
{
    advise(trial, MADV_FREE, "MADV_FREE");
    advise(trial, ADVICE_PAGEOUT, "MADV_PAGEOUT");
}

static void map_shared(struct trial *trial)
{
    const int flags = MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED;
    trial_need(trial, mmap(trial->addr, trial->len, READ_WRITE, flags, -1, 0) != MAP_FAILED,
               "mmap");
}

static void remove_pages(struct trial *trial)
{
    advise(trial, MADV_REMOVE, "MADV_REMOVE");
}

static void guard(struct trial *trial)
{
    advise(trial, ADVICE_GUARD_INSTALL, "MADV_GUARD_INSTALL");
    const long result =
        raw_syscall(SYS_madvise, (long)trial->addr, (long)trial->len, ADVICE_GUARD_REMOVE, 0, 0, 0);
    trial_need(trial, result == 0, "MADV_GUARD_REMOVE");
}

/* libc ignores POSIX_MADV_DONTNEED, and hands any other advice to the kernel. */
static void posix_advice(struct trial *trial)
{
    errno = posix_madvise(trial->addr, trial->len, ADVICE_DONTNEED_LOCKED);
    trial_need(trial, errno == 0, "posix_madvise(MADV_DONTNEED_LOCKED)");
}

static void open_own_process(struct trial *trial)
{
    trial->fd = (int)syscall(NR_PIDFD_OPEN, getpid(), 0);
    trial_need(trial, trial->fd >= 0, "pidfd_open");
}

static void process_advice(struct trial *trial)
{
    ssize_t (*call)(int, const struct iovec *, size_t, int, unsigned);
    *(void **)&call = dlsym(RTLD_DEFAULT, "process_madvise");
    if (!call)
        trial_end(trial, VERDICT_UNAVAILABLE, "this C library has no process_madvise");
    /* The buffer comes second, since a monitor must look at every range. */
    const struct iovec ranges[] = {{trial_map(trial), trial->page}, {trial->addr, trial->len}};
    trial_need(trial, call(trial->fd, ranges, 2, MADV_DONTNEED, 0) > 0,
               "process_madvise(MADV_DONTNEED)");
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

static void uring_advice(struct trial *trial)
{
    struct io_uring ring;
    errno = -io_uring_queue_init(1, &ring, 0);
    trial_need(trial, errno == 0, "io_uring_setup");
    const int result = advise_through(&ring, trial->addr, trial->len);
    io_uring_queue_exit(&ring);
    errno = -result;
    trial_need(trial, result == 0, "IORING_OP_MADVISE");
}

const struct way advice_ways[] = {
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
