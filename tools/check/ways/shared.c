/* SPDX-License-Identifier: MIT */
#include "trial.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool attach_new_segment(void *addr, size_t len, int flags, bool raw)
{
    const int id = shmget(IPC_PRIVATE, len, 0600);
    if (id < 0)
        return false;
    const void *const at = raw ? (void *)raw_syscall(SYS_shmat, id, (long)addr, flags, 0, 0, 0)
                               : shmat(id, addr, flags);
    const int error = errno;
    shmctl(id, IPC_RMID, NULL);
    errno = error;
    return at == addr;
}

void trial_attach(struct trial *trial, int flags, bool raw)
{
    /* A segment outlives a process that is interrupted before it has marked it for removal. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    const bool attached = attach_new_segment(trial->addr, trial->len, flags, raw);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    trial_need(trial, attached, "SysV shared memory");
}

static void attach_over(struct trial *trial)
{
    trial_attach(trial, SHM_REMAP, false);
}

static void detach(struct trial *trial)
{
    trial_need(trial, shmdt(trial->addr) == 0, "shmdt");
    trial_attach(trial, 0, true);
}

static void map_file(struct trial *trial, int kind)
{
    trial->fd = memfd_create("pindown-check", MFD_CLOEXEC);
    trial_need(trial, trial->fd >= 0, "memfd_create");
    trial_need(trial, ftruncate(trial->fd, 2 * (off_t)trial->len) == 0, "ftruncate");
    trial_need(trial,
               mmap(trial->addr, trial->len, READ_WRITE, kind | MAP_FIXED, trial->fd, 0) !=
                   MAP_FAILED,
               "mmap");
}

static void map_shared(struct trial *trial)
{
    map_file(trial, MAP_SHARED);
}

static void map_private(struct trial *trial)
{
    map_file(trial, MAP_PRIVATE);
}

static void truncate_file(struct trial *trial)
{
    trial_need(trial, ftruncate(trial->fd, 0) == 0, "ftruncate");
    trial_need(trial, ftruncate(trial->fd, (off_t)trial->len) == 0, "ftruncate");
}

static void punch_hole(struct trial *trial)
{
    const int mode = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
    trial_need(trial, fallocate(trial->fd, mode, 0, (off_t)trial->len) == 0, "fallocate");
}

static void show_other_half(struct trial *trial)
{
    const size_t first_page = trial->outcome.rounds % 2 ? 0 : trial->len / trial->page;
    trial_need(trial, remap_file_pages(trial->addr, trial->len, 0, first_page, 0) == 0,
               "remap_file_pages");
}

const struct way shared_ways[] = {
    {"shmdt", "shared", "detach a SysV segment", .prepare = attach_over, .replace = detach},
    {"shm-remap", "shared", "attach a segment over private memory", .replace = attach_over},
    {"ftruncate", "shared", "truncate the memfd under it", .prepare = map_shared,
     .replace = truncate_file},
    {"punch-hole", "shared", "punch a hole in the memfd under it", .prepare = map_shared,
     .replace = punch_hole},
    {"remap-file-pages", "shared", "show other pages of the memfd", .prepare = map_shared,
     .replace = show_other_half},
    {"private-file", "shared", "truncate the file under a private mapping", .prepare = map_private,
     .replace = truncate_file},
    {0},
};
