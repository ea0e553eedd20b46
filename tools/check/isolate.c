/* SPDX-License-Identifier: MIT */
/* Forks a job, collects its result through a pipe, and kills it if it takes too long. */
#include "isolate.h"

#include "../common/now.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

void isolate_reply(int fd, const void *result, size_t size)
{
    _exit(write(fd, result, size) == (ssize_t)size ? EXIT_SUCCESS : EXIT_FAILURE);
}

/* Returns whether the pipe ended in time. */
static bool read_to_end(int fd, unsigned seconds, char *result, size_t size, size_t *got)
{
    for (const time_t deadline = cli_now_seconds() + seconds; cli_now_seconds() <= deadline;) {
        struct pollfd pipe = {.fd = fd, .events = POLLIN};
        if (poll(&pipe, 1, 1000) <= 0)
            continue;
        char extra;
        const ssize_t count =
            *got < size ? read(fd, result + *got, size - *got) : read(fd, &extra, 1);
        if (count <= 0)
            return true;
        *got += (size_t)count;
    }
    return false;
}

static void enter_child(pid_t parent)
{
    /* The signal is SIGTERM, which run_attach() can block. SIGKILL could leak its SysV segment. */
    signal(SIGTERM, SIG_DFL);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    if (getppid() != parent)
        _exit(EXIT_FAILURE);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
}

bool isolate(void (*job)(const void *ctx, int fd), const void *ctx, unsigned seconds, void *result,
             size_t size, char *why, size_t why_size)
{
    int ends[2];
    if (pipe(ends) != 0) {
        snprintf(why, why_size, "cannot make a pipe: %s", strerror(errno));
        return false;
    }
    const pid_t parent = getpid(), child = fork();
    if (child == 0) {
        close(ends[0]);
        enter_child(parent);
        job(ctx, ends[1]);
        _exit(EXIT_FAILURE);
    }
    if (child < 0)
        snprintf(why, why_size, "cannot start a process: %s", strerror(errno));
    close(ends[1]);
    size_t got = 0;
    const bool ended = read_to_end(ends[0], seconds, result, size, &got);
    close(ends[0]);
    if (child < 0)
        return false;

    if (!ended)
        kill(child, SIGKILL);
    int status = 0;
    waitpid(child, &status, 0);
    if (ended && got == size)
        return true;
    if (!ended)
        snprintf(why, why_size, "still running after %u s; --timeout allows more", seconds);
    else if (WIFSIGNALED(status))
        snprintf(why, why_size, "the process died: %s", strsignal(WTERMSIG(status)));
    else
        snprintf(why, why_size, "the process gave no result (status %d)", WEXITSTATUS(status));
    return false;
}
