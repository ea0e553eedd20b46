/* SPDX-License-Identifier: MIT */
/* Starts and ends the servers and clients of bench-link. */
#include "link.h"

#include <err.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

pid_t process_fork(void)
{
    fflush(NULL);
    const pid_t child = fork();
    if (child < 0)
        err(EXIT_FAILURE, "fork");
    if (child == 0)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    return child;
}

pid_t process_fork_server(void)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        err(EXIT_FAILURE, "pipe");
    const pid_t child = process_fork();
    if (child == 0)
        dup2(ends[1], STDOUT_FILENO);
    close(ends[1]);
    for (char byte = 0; child && byte != '\n';)
        if (read(ends[0], &byte, 1) != 1)
            errx(EXIT_FAILURE, "a server did not start");
    close(ends[0]);
    return child;
}

void process_wait(pid_t child)
{
    int status = 0;
    if (waitpid(child, &status, 0) != child || status != 0)
        errx(EXIT_FAILURE, "a client failed");
}

void process_kill(pid_t child)
{
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
}
