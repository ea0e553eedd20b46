/* SPDX-License-Identifier: MIT */
/* Makes, checks and removes the files of bench-link. */
#include "files.h"
#include "link.h"
#include "samples.h"

#include <err.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/vfs.h>
#include <unistd.h>

static char folder[] = "bench-link-XXXXXX";
static pid_t owner;

static void remove_folder(void)
{
    static const char *const files[] = {INPUT_FILE, SERVED_FILE, OUTPUT_FILE, SECRET_FILE};
    if (getpid() != owner)
        return;
    for (size_t i = 0; i < sizeof files / sizeof *files; i++)
        unlink(files[i]);
    if (chdir("..") == 0)
        rmdir(folder);
}

static void remove_and_reraise(int number)
{
    remove_folder();
    raise(number);
}

void scratch_enter(size_t mib)
{
    struct statfs system;
    if (statfs(".", &system) != 0 || system.f_type == TMPFS_MAGIC)
        errx(77, "run this in a folder on a disk, where writes can be durable");
    if (system.f_bavail * (uint64_t)system.f_bsize / MIB < mib)
        errx(77, "this needs %zu MiB of free space in the current folder", mib);
    if (!mkdtemp(folder) || chdir(folder) != 0)
        err(EXIT_FAILURE, "%s", folder);
    owner = getpid();
    atexit(remove_folder);
    const struct sigaction action = {.sa_handler = remove_and_reraise, .sa_flags = SA_RESETHAND};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
}

static int create(const char *path)
{
    const int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd < 0)
        err(EXIT_FAILURE, "%s", path);
    return fd;
}

/* The sync keeps a file's writeback out of the next measurement. */
static void finish(int fd, int error, const char *path)
{
    if (error || fsync(fd) != 0 || close(fd) != 0)
        errx(EXIT_FAILURE, "cannot write %s", path);
}

void scratch_fill(const char *path, size_t len)
{
    static uint32_t words[MIB / sizeof(uint32_t)];
    uint64_t state = 1;
    const int fd = create(path);
    int error = 0;
    for (size_t done = 0; done < len && !error; done += MIB) {
        for (size_t i = 0; i < sizeof words / sizeof *words; i++)
            words[i] = (uint32_t)next_random(&state);
        error = files_write(fd, words, len - done < MIB ? len - done : MIB);
    }
    finish(fd, error, path);
}

void scratch_allocate(const char *path, size_t len)
{
    const int fd = create(path);
    finish(fd, posix_fallocate(fd, 0, (off_t)len), path);
}

void scratch_load(const char *path, void *bytes, size_t len)
{
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (files_read(fd, bytes, len) != (ssize_t)len)
        errx(EXIT_FAILURE, "cannot read %s", path);
    close(fd);
}

void scratch_compare(const char *path, const char *original)
{
    static char got[MIB], expected[MIB];
    const int copy = open(path, O_RDONLY | O_CLOEXEC), model = open(original, O_RDONLY | O_CLOEXEC);
    for (ssize_t len = 1; len;) {
        len = files_read(model, expected, MIB);
        if (len < 0 || files_read(copy, got, MIB) != len || memcmp(got, expected, (size_t)len) != 0)
            errx(EXIT_FAILURE, "%s differs from %s", path, original);
    }
    close(copy);
    close(model);
}
