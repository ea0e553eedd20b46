/* SPDX-License-Identifier: MIT */
/* Reads and writes local files, and replaces the output by a rename. */
#include "files.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

/* Another program may have made a shared pipe or terminal non-blocking. */
static bool may_retry(int fd, short event)
{
    if (errno == EAGAIN)
        return poll(&(struct pollfd){.fd = fd, .events = event}, 1, -1) >= 0 || errno == EINTR;
    return errno == EINTR;
}

ssize_t files_read(int fd, void *buffer, size_t len)
{
    size_t done = 0;
    while (done < len) {
        const ssize_t got = read(fd, (char *)buffer + done, len - done);
        if (got == 0)
            break;
        if (got > 0)
            done += (size_t)got;
        else if (!may_retry(fd, POLLIN))
            return -errno;
    }
    return (ssize_t)done;
}

int files_write(int fd, const void *buffer, size_t len)
{
    for (size_t done = 0; done < len;) {
        const ssize_t put = write(fd, (const char *)buffer + done, len - done);
        if (put >= 0)
            done += (size_t)put;
        else if (!may_retry(fd, POLLOUT))
            return -errno;
    }
    return 0;
}

static char final_path[PATH_MAX], partial_path[PATH_MAX];
static bool output_is_new;

static void unlink_and_reraise(int number)
{
    unlink(partial_path);
    raise(number);
}

static void unlink_on_signals(void)
{
    static const int fatal[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGPIPE};
    const struct sigaction action = {.sa_handler = unlink_and_reraise, .sa_flags = SA_RESETHAND};
    for (size_t i = 0; i < sizeof fatal / sizeof *fatal; i++) {
        struct sigaction old;
        if (sigaction(fatal[i], NULL, &old) == 0 && old.sa_handler != SIG_IGN)
            sigaction(fatal[i], &action, NULL);
    }
}

/* The length of a path up to and including its last slash. */
static int folder_length(const char *path)
{
    const char *const slash = strrchr(path, '/');
    return slash ? (int)(slash + 1 - path) : 0;
}

/*
 * Sets final_path to where path's symbolic links lead, since rename() would replace a link itself.
 * realpath() will not do: it fails if the file does not exist yet.
 */
static int follow_links(const char *path)
{
    enum { MAX_LINKS = 40 }; /* as in Linux */
    char target[PATH_MAX];
    size_t kept = 0;
    for (int links = 0; links <= MAX_LINKS; links++) {
        if (kept + strlen(path) >= sizeof final_path)
            return -ENAMETOOLONG;
        memcpy(final_path + kept, path, strlen(path) + 1);
        const ssize_t len = readlink(final_path, target, sizeof target - 1);
        if (len < 0)
            return errno == EINVAL || errno == ENOENT ? 0 : -errno;
        target[len] = '\0';
        path = target;
        kept = *target == '/' ? 0 : (size_t)folder_length(final_path);
    }
    return -ELOOP;
}

static int open_partial(const char *path, const struct stat *replaced)
{
    const int error = follow_links(path);
    if (error)
        return error;
    /* A link may have appeared meanwhile that the kernel, unlike readlink(), would not follow. */
    if (!replaced && access(path, F_OK) != 0 && errno != ENOENT)
        return -errno;
    if (snprintf(partial_path, sizeof partial_path, "%.*s.pindown-XXXXXX",
                 folder_length(final_path), final_path) >= (int)sizeof partial_path)
        return -ENAMETOOLONG;
    output_is_new = !replaced;
    unlink_on_signals();
    const int fd = mkostemp(partial_path, O_CLOEXEC);
    if (fd < 0)
        return -errno;
    const mode_t mask = umask(0);
    umask(mask);
    mode_t mode = replaced ? replaced->st_mode & 0777 : 0666 & ~mask;
    /* If the file's group cannot be kept, our own group must not inherit that group's rights. */
    if (replaced && fchown(fd, replaced->st_uid, replaced->st_gid) != 0 &&
        fchown(fd, (uid_t)-1, replaced->st_gid) != 0)
        mode &= ~(mode_t)S_IRWXG;
    fchmod(fd, mode);
    return fd;
}

static bool names_a_descriptor(const char *path)
{
    return strncmp(path, "/dev/std", 8) == 0 || strncmp(path, "/dev/fd/", 8) == 0 ||
           strncmp(path, "/proc/", 6) == 0;
}

int files_open_output(const char *path)
{
    struct stat info;
    if (stat(path, &info) != 0)
        return errno == ENOENT && *path ? open_partial(path, NULL) : -errno;
    if (!S_ISREG(info.st_mode) || names_a_descriptor(path)) {
        const int append = S_ISREG(info.st_mode) ? O_APPEND : 0;
        const int fd = open(path, O_WRONLY | append | O_NOCTTY | O_CLOEXEC);
        return fd < 0 ? -errno : fd;
    }
    return access(path, W_OK) == 0 ? open_partial(path, &info) : -errno;
}

/*
 * ext4 writes faster into blocks that it has allocated already. But only if it has not does it
 * write a file out before that replaces another, which keeps a crash from losing both. On other
 * file systems an allocation can cost more than it gains, as by turning compression off.
 */
int files_reserve_output(int fd, uint64_t len)
{
    struct statfs system;
    if (!output_is_new || fstatfs(fd, &system) != 0 || system.f_type != EXT4_SUPER_MAGIC)
        return 0;
    if (len / (uint64_t)system.f_bsize > system.f_bfree)
        return -ENOSPC;
    (void)fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, (off_t)len); /* the writes will report any error */
    return 0;
}

int files_close_output(int fd, bool keep)
{
    int error = close(fd) == 0 ? 0 : -errno;
    if (!partial_path[0])
        return error;
    if (keep && !error && rename(partial_path, final_path) != 0)
        error = -errno;
    if (!keep || error)
        unlink(partial_path);
    return error;
}
