/* SPDX-License-Identifier: MIT */
#include "process.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "board.h"
#include "now.h"

enum { TRIES = 3 };

struct search {
    struct writer writer;
    struct sample *sample;
    bool is_running; /* some thread is */
    bool has_table;  /* the program's own descriptors have been searched */
    bool has_link;   /* a board has been found, if only a parent's, or an empty one */
};

int process_open(pid_t pid, struct process *process)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/%d", (int)pid);
    *process = (struct process){pid, open(path, O_PATH | O_DIRECTORY | O_CLOEXEC)};
    return process->folder < 0 ? -errno : 0;
}

void process_close(const struct process *process)
{
    close(process->folder);
}

static DIR *open_folder(int parent, const char *name)
{
    const int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *const folder = fd < 0 ? NULL : fdopendir(fd);
    if (fd >= 0 && !folder)
        close(fd);
    return folder;
}

static const char *next_name(DIR *folder)
{
    const struct dirent *entry;
    while ((entry = readdir(folder)) && entry->d_name[0] == '.')
        continue;
    return entry ? entry->d_name : NULL;
}

struct name {
    char text[64];
};

static struct name name_of(int task)
{
    struct name name = {""};
    const int fd = openat(task, "comm", O_RDONLY | O_CLOEXEC);
    const ssize_t got = fd < 0 ? 0 : read(fd, name.text, sizeof name.text);
    name.text[got > 0 ? got - 1 : 0] = '\0';
    if (fd >= 0)
        close(fd);
    return name;
}

/*
 * The thread's process id in its own PID namespace, or 0 if the thread has ended. An ending thread
 * gives up its memory first. From then on its descriptors belong to root, though it is no zombie
 * yet.
 */
static uint64_t id_if_running(int task)
{
    const int fd = openat(task, "status", O_RDONLY | O_CLOEXEC);
    FILE *const status = fd < 0 ? NULL : fdopen(fd, "r");
    if (!status)
        return 0;
    char *line = NULL;
    uint64_t id = 0;
    bool has_memory = false;
    for (size_t size = 0; !has_memory && getline(&line, &size, status) > 0;) {
        if (strncmp(line, "Tgid:\t", 6) == 0 || strncmp(line, "NStgid:\t", 8) == 0)
            id = strtoull(strrchr(line, '\t'), NULL, 10);
        has_memory = strncmp(line, "VmSize:", 7) == 0;
    }
    free(line);
    fclose(status);
    return has_memory ? id : 0;
}

/* 1 if the link leads to a board, 0 if not, or -EACCES. */
static int is_board(int folder, const char *link)
{
    static const char expected[] = "/memfd:" PD_BOARD_NAME " (deleted)";
    char target[sizeof expected];
    const ssize_t length = readlinkat(folder, link, target, sizeof target);
    if (length < 0)
        return errno == EACCES ? -EACCES : 0;
    return length == sizeof expected - 1 && memcmp(target, expected, (size_t)length) == 0;
}

/* By now the link may lead to a device or a pipe, so it is first opened in a way that does nothing.
 */
static int read_board(int folder, const char *link, const struct search *search)
{
    const int handle = openat(folder, link, O_PATH | O_CLOEXEC);
    if (handle < 0)
        return errno == ENOENT || errno == ESRCH ? 0 : -errno;
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", handle);
    struct statfs files;
    struct stat status;
    int error = 0;
    if (fstatfs(handle, &files) == 0 && files.f_type == TMPFS_MAGIC &&
        fstat(handle, &status) == 0 && S_ISREG(status.st_mode)) {
        const int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
        error = fd < 0 ? -errno : board_read(fd, search->writer, search->sample);
        if (fd >= 0)
            close(fd);
    }
    close(handle);
    return error;
}

/* Reads each board among the links in a folder. */
static int search_links(int task, const char *name, struct search *search)
{
    DIR *const links = open_folder(task, name);
    if (!links)
        return errno == ENOENT || errno == ESRCH ? 0 : -errno;
    int result = 0;
    for (const char *link; result == 0 && (link = next_name(links));) {
        if ((result = is_board(dirfd(links), link)) > 0) {
            search->has_link = true;
            result = read_board(dirfd(links), link, search);
        }
    }
    closedir(links);
    return result;
}

/* The program's threads share one table of descriptors, and an event thread has one of its own. */
static int search_task(int task, struct search *search)
{
    const bool is_event_thread = strcmp(name_of(task).text, "pindown") == 0;
    const uint64_t id = search->has_table && !is_event_thread ? 0 : id_if_running(task);
    if (!id)
        return 0;
    struct stat space;
    search->writer = (struct writer){id, fstatat(task, "ns/pid", &space, 0) ? 0 : space.st_ino};
    const int error = search_links(task, "fd", search);
    if (!id_if_running(task))
        return 0;
    search->is_running = true;
    search->has_table |= !is_event_thread;
    return error;
}

static int search_process(int folder, struct sample *sample)
{
    DIR *const tasks = open_folder(folder, "task");
    if (!tasks)
        return errno == ENOENT ? -ESRCH : -errno;
    struct search search = {.sample = sample};
    int error = 0;
    for (const char *name; !error && (name = next_name(tasks));) {
        const int task = openat(dirfd(tasks), name, O_PATH | O_DIRECTORY | O_CLOEXEC);
        if (task >= 0) {
            error = search_task(task, &search);
            close(task);
        }
    }
    closedir(tasks);
    if (error || search.has_link || !search.is_running)
        return search.is_running ? error : -ESRCH;
    /* A board's mapping outlives its descriptor. Its user can see that, but only root can open it.
     */
    error = search_links(folder, "map_files", &search);
    return error == -EPERM ? -EBADF : error == -EACCES ? 0 : error;
}

int process_sample(const struct process *process, struct sample *sample)
{
    const struct name name = name_of(process->folder);
    *sample = (struct sample){.pid = process->pid,
                              .command = sample_text(name.text, sizeof name.text),
                              .time_ns = cli_now_ns()};
    int error = sample->command ? -EBADF : -ENOMEM;
    /* A board that is made or dropped during a search can seem to have lost its descriptor. */
    for (unsigned tries = 0; error == -EBADF && tries < TRIES; tries++)
        error = search_process(process->folder, sample);
    return error;
}
