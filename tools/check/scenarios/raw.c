/* SPDX-License-Identifier: MIT */
/* Scenarios that bypass libc's wrappers, by syscall() or by inline assembly. */
#include "groups.h"
#include "run.h"

#include <errno.h>
#include <sys/shm.h>
#include <unistd.h>

static void unmap_by_syscall(struct run *run)
{
    run_need(run, syscall(SYS_munmap, run->addr, run->len) == 0, "munmap");
    run_refill(run, run->addr, run->len);
}

static void discard_by_syscall(struct run *run)
{
    run_need(run, syscall(SYS_madvise, run->addr, run->len, MADV_DONTNEED) == 0, "madvise");
}

static void unmap(struct run *run)
{
    run_need(run, raw_munmap(run->addr, run->len) == 0, "munmap");
    run_refill(run, run->addr, run->len);
}

static void unmap_then_libc(struct run *run)
{
    run_need(run, raw_munmap(run->addr, run->len) == 0, "munmap");
    run_need(run, mmap(run->addr, run->len, READ_WRITE, ANONYMOUS, -1, 0) == run->addr,
             "mmap at the same address");
}

static void advise(struct run *run, int advice, const char *call)
{
    run_need(run, raw_syscall(SYS_madvise, (long)run->addr, (long)run->len, advice, 0, 0, 0) == 0,
             call);
}

static void discard(struct run *run)
{
    advise(run, MADV_DONTNEED, "MADV_DONTNEED");
}

static void guard(struct run *run)
{
    advise(run, ADVICE_GUARD_INSTALL, "MADV_GUARD_INSTALL");
    advise(run, ADVICE_GUARD_REMOVE, "MADV_GUARD_REMOVE");
}

static void attach_over(struct run *run)
{
    run_attach(run, SHM_REMAP, true);
}

const struct scenario raw_scenarios[] = {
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
