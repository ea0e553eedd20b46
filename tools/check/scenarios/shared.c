/* SPDX-License-Identifier: MIT */
/* Scenarios on SysV segments and mapped files. */
#include "groups.h"
#include "run.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/shm.h>
#include <sys/wait.h>
#include <unistd.h>

static void attach_over(struct run *run)
{
    run_attach(run, SHM_REMAP, false);
}

static void detach(struct run *run)
{
    run_need(run, shmdt(run->addr) == 0, "shmdt");
    run_attach(run, 0, true);
}

static void map_file(struct run *run, int kind)
{
    run->fd = memfd_create("pindown-check", MFD_CLOEXEC);
    run_need(run, run->fd >= 0, "memfd_create");
    run_need(run, ftruncate(run->fd, 2 * (off_t)run->len) == 0, "ftruncate");
    run_need(run, mmap(run->addr, run->len, READ_WRITE, kind | MAP_FIXED, run->fd, 0) != MAP_FAILED,
             "mmap");
}

static void map_shared(struct run *run)
{
    map_file(run, MAP_SHARED);
}

static void map_private(struct run *run)
{
    map_file(run, MAP_PRIVATE);
}

static bool truncate_and_regrow(const struct run *run)
{
    return ftruncate(run->fd, 0) == 0 && ftruncate(run->fd, (off_t)run->len) == 0;
}

static bool punch(const struct run *run)
{
    return fallocate(run->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, (off_t)run->len) == 0;
}

/* A child may lack the parent's mapping, since libibverbs can mark registered pages. */
static bool remove_through_own_mapping(const struct run *run)
{
    void *const own = mmap(NULL, run->len, READ_WRITE, MAP_SHARED, run->fd, 0);
    return own != MAP_FAILED && madvise(own, run->len, MADV_REMOVE) == 0;
}

static void in_other_process(struct run *run, bool (*release)(const struct run *run),
                             const char *call)
{
    const pid_t child = fork();
    if (child == 0)
        _exit(release(run) ? 0 : errno);
    int status = 0;
    run_need(run, child > 0 && waitpid(child, &status, 0) == child, "fork");
    errno = WIFEXITED(status) ? WEXITSTATUS(status) : EINTR;
    run_need(run, errno == 0, call);
}

static void truncate_file(struct run *run)
{
    run_need(run, truncate_and_regrow(run), "ftruncate");
}

static void punch_hole(struct run *run)
{
    run_need(run, punch(run), "fallocate");
}

static void other_truncates(struct run *run)
{
    in_other_process(run, truncate_and_regrow, "ftruncate");
}

static void other_punches(struct run *run)
{
    in_other_process(run, punch, "fallocate");
}

static void other_removes(struct run *run)
{
    in_other_process(run, remove_through_own_mapping, "MADV_REMOVE");
}

static void show_other_half(struct run *run)
{
    const size_t first_page = run->outcome.rounds % 2 ? 0 : run->len / run->page;
    run_need(run, remap_file_pages(run->addr, run->len, 0, first_page, 0) == 0, "remap_file_pages");
}

const struct scenario shared_scenarios[] = {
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
    {"other-ftruncate", "shared", "another process truncates the memfd", .prepare = map_shared,
     .replace = other_truncates},
    {"other-punch-hole", "shared", "another process punches a hole in it", .prepare = map_shared,
     .replace = other_punches},
    {"other-remove", "shared", "another process calls MADV_REMOVE", .prepare = map_shared,
     .replace = other_removes},
    {0},
};
