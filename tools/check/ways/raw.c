/* SPDX-License-Identifier: MIT */
#include "trial.h"

#include <errno.h>
#include <sys/shm.h>
#include <unistd.h>

void *raw_mmap(void *addr, size_t len, int flags)
{
    return (void *)raw_syscall(SYS_mmap, (long)addr, (long)len, READ_WRITE, flags, -1, 0);
}

int raw_munmap(void *addr, size_t len)
{
    return (int)raw_syscall(SYS_munmap, (long)addr, (long)len, 0, 0, 0, 0);
}

static void unmap_by_syscall(struct trial *trial)
{
    trial_need(trial, syscall(SYS_munmap, trial->addr, trial->len) == 0, "munmap");
    trial_refill(trial, trial->addr, trial->len);
}

static void discard_by_syscall(struct trial *trial)
{
    trial_need(trial, syscall(SYS_madvise, trial->addr, trial->len, MADV_DONTNEED) == 0, "madvise");
}

static void unmap(struct trial *trial)
{
    trial_need(trial, raw_munmap(trial->addr, trial->len) == 0, "munmap");
    trial_refill(trial, trial->addr, trial->len);
}

static void unmap_then_libc(struct trial *trial)
{
    trial_need(trial, raw_munmap(trial->addr, trial->len) == 0, "munmap");
    trial_need(trial, mmap(trial->addr, trial->len, READ_WRITE, ANONYMOUS, -1, 0) == trial->addr,
               "mmap at the same address");
}

static void advise(struct trial *trial, int advice, const char *call)
{
    trial_need(trial,
               raw_syscall(SYS_madvise, (long)trial->addr, (long)trial->len, advice, 0, 0, 0) == 0,
               call);
}

static void discard(struct trial *trial)
{
    advise(trial, MADV_DONTNEED, "MADV_DONTNEED");
}

static void guard(struct trial *trial)
{
    advise(trial, ADVICE_GUARD_INSTALL, "MADV_GUARD_INSTALL");
    advise(trial, ADVICE_GUARD_REMOVE, "MADV_GUARD_REMOVE");
}

static void attach_over(struct trial *trial)
{
    trial_attach(trial, SHM_REMAP, true);
}

const struct way raw_ways[] = {
    {"syscall-munmap", "past libc", "syscall(SYS_munmap)", .replace = unmap_by_syscall},
    {"syscall-madvise", "past libc", "syscall(SYS_madvise)", .replace = discard_by_syscall},
    {"asm-munmap", "past libc", "munmap and mmap in inline assembly", .replace = unmap},
    {"asm-then-mmap", "past libc", "munmap in inline assembly, then libc's mmap",
     .replace = unmap_then_libc},
    {"asm-madvise", "past libc", "MADV_DONTNEED in inline assembly", .replace = discard},
    {"asm-guard", "past libc", "MADV_GUARD_INSTALL in inline assembly", .replace = guard,
     .beyond_auto = true},
    {"asm-shm-remap", "past libc", "shmat(SHM_REMAP) in inline assembly", .replace = attach_over,
     .beyond_auto = true},
    {0},
};
