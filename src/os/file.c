/* SPDX-License-Identifier: MIT */
#include "os/file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "os/syscall.h"

/* A program that closes all descriptors reuses low numbers first. This is below usual limits. */
enum { HIGH_NUMBER = 500 };

int pd_open(const char *path)
{
    return (int)pd_syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
}

void pd_close(int fd)
{
    pd_syscall_sure(SYS_close, fd);
}

bool pd_read_text(const char *path, char *text, size_t size)
{
    const int fd = pd_open(path);
    if (fd < 0)
        return false;
    const long got = pd_syscall(SYS_read, fd, text, size - 1);
    pd_close(fd);
    text[got > 0 ? got : 0] = '\0';
    return got > 0;
}

int pd_file_keep(int fd, struct pd_file *file)
{
    const int moved = fd < 0 ? fd : (int)pd_syscall(SYS_fcntl, fd, F_DUPFD_CLOEXEC, HIGH_NUMBER);
    if (moved >= 0 || (fd >= 0 && fd <= STDERR_FILENO)) {
        pd_close(fd);
        fd = moved;
    }
    if (fd < 0)
        return fd;
    struct stat status = {0};
    const int error = (int)pd_syscall(SYS_fstat, fd, &status);
    if (error)
        pd_close(fd);
    else
        *file = (struct pd_file){true, fd, status.st_dev, status.st_ino};
    return error;
}

bool pd_file_is_ours(const struct pd_file *file)
{
    struct stat status = {0};
    return file->open && pd_syscall_sure(SYS_fstat, file->fd, &status) == 0 &&
           status.st_dev == file->device && status.st_ino == file->inode;
}

void pd_file_close(struct pd_file *file)
{
    if (pd_file_is_ours(file))
        pd_close(file->fd);
    file->open = false;
}

void pd_file_retire(struct pd_file *file)
{
    const int blank = pd_file_is_ours(file) ? (int)pd_syscall(SYS_eventfd2, 0, O_CLOEXEC) : -1;
    if (blank >= 0) {
        pd_syscall(SYS_dup3, blank, file->fd, O_CLOEXEC);
        pd_close(blank);
    }
    pd_file_close(file);
}
