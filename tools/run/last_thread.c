/* SPDX-License-Identifier: MIT */
/*
 * Ends a process whose main thread has called pthread_exit(). Such a process should end with its
 * last thread, but the monitor's thread would keep it alive for ever. So pthread_exit() in the main
 * thread starts a thread that calls exit() once the program has none of its own left.
 */
#include "last_thread.h"

#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { PAUSE_NS = 20000000 };

static bool keeps_process_alive(int tasks, const char *task)
{
    char path[sizeof(struct dirent) + sizeof "/stat"], text[128] = "";
    snprintf(path, sizeof path, "%s/stat", task);
    const int file = openat(tasks, path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return true; /* the thread has ended, but may have started another first */
    const bool was_read = read(file, text, sizeof text - 1) > 0;
    close(file);
    return !was_read || !(strstr(text, ") Z ") || strstr(text, " (pindown) ") ||
                          strstr(text, " (pindown-ofi) ") || strstr(text, " (iou-"));
}

static bool program_has_threads(void)
{
    DIR *const tasks = opendir("/proc/self/task");
    bool found = !tasks;
    for (const struct dirent *task; !found && (task = readdir(tasks));)
        found = task->d_name[0] != '.' && strtol(task->d_name, NULL, 10) != syscall(SYS_gettid) &&
                keeps_process_alive(dirfd(tasks), task->d_name);
    if (tasks)
        closedir(tasks);
    return found;
}

static void *end_after_last_thread(void *unused)
{
    (void)unused;
    /* Two listings in a row must be empty, since a thread that ends can cut one short. */
    for (int empty = 0; empty < 2; empty = program_has_threads() ? 0 : empty + 1)
        nanosleep(&(struct timespec){0, PAUSE_NS}, NULL);
    exit(0);
}

static void main_thread_exits(void *unused)
{
    sigset_t all, before;
    pthread_t thread;
    if (access("/proc/self/task", R_OK) != 0)
        return;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_create(&thread, NULL, end_after_last_thread, unused);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

/* A key's destructor runs at pthread_exit(), and not at exit(). */
void last_thread_follow_main(void)
{
    static pthread_key_t key;
    if (pthread_key_create(&key, main_thread_exits) == 0)
        pthread_setspecific(key, &key);
}
