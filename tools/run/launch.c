/* SPDX-License-Identifier: MIT */
/* Starts the traced program, forwards signals to it, and ends as it did. */
#include "launch.h"

#include "cli.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>

enum { NOT_EXECUTABLE = 126, NOT_FOUND = 127, KILLED = 128 };

struct inherited {
    pid_t parent;
    sigset_t mask;
    struct sigaction on_child;
};

static _Noreturn void become_program(char *const *argv, struct journal *journal,
                                     const struct inherited *inherited, int failure)
{
    /* SIGKILL is the one signal that ends the command and cannot be passed on. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != inherited->parent)
        raise(SIGKILL);
    journal->root_pid = getpid();
    sigaction(SIGCHLD, &inherited->on_child, NULL);
    sigprocmask(SIG_SETMASK, &inherited->mask, NULL);
    execvp(argv[0], argv);
    const int error = errno;
    (void)!write(failure, &error, sizeof error);
    _exit(NOT_FOUND);
}

/* The command must hold no copy of a pipe, or its other end would not see the program close it. */
static void drop_descriptors(int report)
{
    dup2(report, STDERR_FILENO);
    const int null = open("/dev/null", O_RDWR);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fd != STDERR_FILENO || fcntl(fd, F_GETFD) < 0)
            dup2(null, fd);
    DIR *const list = opendir("/proc/self/fd");
    if (!list)
        return;
    for (const struct dirent *entry; (entry = readdir(list));) {
        const int fd = (int)strtol(entry->d_name, NULL, 10);
        if (fd > STDERR_FILENO && fd != dirfd(list))
            close(fd);
    }
    closedir(list);
}

int launch_start(char *const *argv, struct journal *journal, int report, pid_t *child)
{
    struct inherited inherited = {.parent = getpid()};
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &inherited.mask);
    /* If SIGCHLD were ignored, there would be no status to wait for. */
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL}, &inherited.on_child);

    int failure[2];
    if (pipe2(failure, O_CLOEXEC) != 0 || (*child = fork()) < 0)
        return cli_error("cannot start a process: %s", strerror(errno));
    if (*child == 0)
        become_program(argv, journal, &inherited, failure[1]);
    close(failure[1]);
    int error;
    const bool failed = read(failure[0], &error, sizeof error) == sizeof error;
    close(failure[0]);
    if (failed) {
        waitpid(*child, NULL, 0);
        cli_error("cannot run %s: %s", argv[0], strerror(error));
        return error == ENOENT ? NOT_FOUND : NOT_EXECUTABLE;
    }
    drop_descriptors(report);
    return 0;
}

/* A terminal signals the whole process group, and so does a program that signals its own. */
static bool reached_program_too(const siginfo_t *info, pid_t child)
{
    if (info->si_code != SI_KERNEL)
        return info->si_pid == child;
    if (info->si_signo == SIGHUP || info->si_signo == SIGCONT)
        return getsid(0) != getpid(); /* a hangup goes to the session's leader alone */
    return info->si_signo != SIGALRM; /* an alarm that was set before the exec */
}

static void pass_on(const siginfo_t *info, pid_t child)
{
    const bool self_sent = info->si_code == SI_USER && info->si_pid == getpid(); /* SIGPIPE */
    if (self_sent || reached_program_too(info, child))
        return;
    if (info->si_code == SI_QUEUE)
        sigqueue(child, info->si_signo, info->si_value);
    else
        kill(child, info->si_signo);
}

/* Takes a signal's default action although it is blocked. */
static void take_default_action(int number)
{
    sigset_t one;
    sigemptyset(&one);
    sigaddset(&one, number);
    signal(number, SIG_DFL);
    raise(number);
    pthread_sigmask(SIG_UNBLOCK, &one, NULL);
    pthread_sigmask(SIG_BLOCK, &one, NULL);
}

int launch_wait(pid_t child)
{
    sigset_t all;
    sigfillset(&all);
    for (bool asked_to_stop = false;;) {
        siginfo_t info;
        if (sigwaitinfo(&all, &info) < 0)
            continue;
        if (info.si_signo != SIGCHLD) {
            pass_on(&info, child);
            asked_to_stop = info.si_signo == SIGTSTP || (asked_to_stop && info.si_signo != SIGCONT);
            continue;
        }
        for (int status; waitpid(child, &status, WNOHANG | WUNTRACED) == child;) {
            if (!WIFSTOPPED(status))
                return status;
            /*
             * The shell waits for this process, so it must stop when the program does. The
             * exception is a SIGSTOP that no SIGTSTP led to, which was meant for the program alone.
             */
            if (WSTOPSIG(status) != SIGSTOP || asked_to_stop)
                take_default_action(WSTOPSIG(status));
        }
    }
}

int launch_mirror(int wait_status)
{
    if (WIFEXITED(wait_status))
        return WEXITSTATUS(wait_status);
    prctl(PR_SET_DUMPABLE, 0); /* a core of the command would overwrite the program's */
    take_default_action(WTERMSIG(wait_status));
    return KILLED + WTERMSIG(wait_status);
}
