/* SPDX-License-Identifier: MIT */
/* Reads the command line of pindown stat, and takes and prints the samples. */
#include <errno.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "cli.h"
#include "commands.h"
#include "print.h"
#include "process.h"

enum { CONTINUE = -1, LONGEST_INTERVAL = 86400 };

static const char help[] =
    "Usage: pindown stat [OPTION]... PID\n"
    "Show each cache of a running process: its monitor and why it has that one, its fast and\n"
    "slow hits, what it has pinned against its limits, and why gets go uncached. The process\n"
    "needs no setting and is not stopped. It must be your own, unless you are root.\n\n"
    "  --json            print JSON; repeated reports take one line each\n"
    "  -i, --interval S  repeat every S seconds, with the counts since the last report, until\n"
    "                    the process ends\n"
    "  -c, --count N     stop after N reports, by default a second apart\n"
    "  -h, --help        show this text\n\n"
    "Examples:\n"
    "  pindown stat 4242\n"
    "  pindown stat 4242 --interval 0.5\n"
    "  pindown stat 4242 --json --count 2\n\n"
    "Exit status: 0 on success, also if the process ends between two reports; 1 if it shows no\n"
    "cache at the first or cannot be read; 2 for a wrong command line.\n";

struct plan {
    uint64_t pid, count;
    double seconds;
    bool json;
};

static int parse_interval(const char *text, double *seconds)
{
    char *rest;
    *seconds = strtod(text, &rest);
    if (*rest || !(*seconds >= 0.01 && *seconds <= LONGEST_INTERVAL))
        return cli_usage_error("--interval takes seconds from 0.01 to %d, not '%s'",
                               LONGEST_INTERVAL, text);
    return CLI_OK;
}

static int parse(int argc, char **argv, struct plan *plan)
{
    static const struct option options[] = {{"json", no_argument, NULL, 'j'},
                                            {"interval", required_argument, NULL, 'i'},
                                            {"count", required_argument, NULL, 'c'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    int status = CLI_OK;
    for (int option; !status && (option = getopt_long(argc, argv, ":i:c:h", options, NULL)) >= 0;) {
        switch (option) {
        case 'j':
            plan->json = true;
            break;
        case 'i':
            status = parse_interval(optarg, &plan->seconds);
            break;
        case 'c':
            status = cli_parse_count("--count", optarg, 1, UINT32_MAX, &plan->count);
            break;
        case 'h':
            fputs(help, stdout);
            return CLI_OK;
        default:
            status = cli_option_error(option, argv);
        }
    }
    if (status)
        return status;
    if (optind != argc - 1)
        return cli_usage_error("needs the PID of one process");
    if (!plan->count)
        plan->count = plan->seconds > 0 ? UINT64_MAX : 1;
    plan->seconds = plan->seconds > 0 ? plan->seconds : 1;
    status = cli_parse_count("PID", argv[optind], 1, INT_MAX, &plan->pid);
    return status ? status : CONTINUE;
}

static int fail(int error, int pid)
{
    switch (-error) {
    case ENOENT:
        return cli_error("there is no process %d in /proc", pid);
    case ESRCH:
        return cli_error("process %d has ended, or is a thread of the kernel", pid);
    case EACCES:
    case EPERM:
        return cli_error("may not inspect process %d: it is another user's, or has or had "
                         "privileges that you lack, or is not dumpable; try as root",
                         pid);
    case EBADF:
        return cli_error("process %d has closed pindown's descriptors, so only root can read its "
                         "caches; it should leave descriptors that it did not open alone",
                         pid);
    case ENODATA:
        return cli_error("process %d shows no pindown cache: it has none open, or it has pindown "
                         "1.0, PINDOWN_STAT=off, or a sandbox or limit that denies it a memfd",
                         pid);
    case EPROTO:
        return cli_error("process %d has a pindown with another format of counters; use the "
                         "pindown command that came with its library",
                         pid);
    case E2BIG:
        return cli_error("process %d claims more caches than can be shown", pid);
    default:
        return cli_error("cannot read process %d: %s", pid, strerror(-error));
    }
}

static void pause_for(double seconds)
{
    const time_t whole = (time_t)seconds;
    struct timespec left = {whole, (long)((seconds - (double)whole) * 1e9)};
    while (nanosleep(&left, &left) != 0 && errno == EINTR)
        continue;
}

static int print(const struct plan *plan, const struct sample *sample)
{
    if (plan->json)
        return stat_print_json(sample, plan->count > 1);
    stat_print_text(sample);
    return CLI_OK;
}

static int report(const struct plan *plan, const struct process *process)
{
    struct sample previous = {0};
    int status = CLI_OK, error = 0;
    uint64_t done = 0;
    for (; done < plan->count && !status && fflush(stdout) == 0; done++) {
        if (done)
            pause_for(plan->seconds);
        struct sample sample;
        error = process_sample(process, &sample);
        if (!error && !done && !sample.count)
            error = -ENODATA;
        if (!error) {
            sample_finish(&sample, done ? &previous : NULL);
            status = print(plan, &sample);
        }
        sample_free(&previous);
        previous = sample;
        if (error)
            break;
    }
    sample_free(&previous);
    if (error != -ESRCH || !done)
        return error ? fail(error, process->pid) : status;
    cli_note("process %d has ended", (int)process->pid);
    return CLI_OK;
}

int stat_main(int argc, char **argv)
{
    struct plan plan = {0};
    int status = parse(argc, argv, &plan);
    if (status != CONTINUE)
        return status;
    struct process process;
    const int error = process_open((pid_t)plan.pid, &process);
    if (error)
        return fail(error, (int)plan.pid);
    status = report(&plan, &process);
    process_close(&process);
    return status;
}
