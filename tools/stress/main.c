/* SPDX-License-Identifier: MIT */
/* pindown stress: the command line. */
#include "cli.h"
#include "report.h"
#include "rounds.h"

#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <malloc.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char help[] =
    "Usage: pindown stress CONTROL-FILE [OPTION]...\n"
    "       pindown stress --server [OPTION]...\n"
    "Run rounds of clients that follow a control file against a threaded server, and verify\n"
    "every byte. Both run on this machine, unless --server and --connect separate them.\n\n"
    "Options:\n"
    "  -c, --clients N        client processes in each round (default 4, at most 512)\n"
    "  -r, --rounds N         rounds (default 3)\n"
    "  -t, --threads N        the server's workers (default 8, at most 1024)\n"
    "  -l, --listen ADDRESS   the server's address (default: a free port on 127.0.0.1);\n"
    "                         0.0.0.0 answers only IPv4, and [::] only IPv6\n"
    "  -p, --provider NAME    tcp or verbs (default: verbs if the address has an RDMA NIC)\n"
    "      --timeout SECONDS  how long either side may stay silent (default 60)\n"
    "      --server           only serve, until Ctrl-C; anyone who reaches it is served\n"
    "      --connect ADDRESS  only run clients, against a server there\n"
    "  -h, --help             show this text\n\n"
    "A control file is a JSON array of steps, after an optional comment in double quotes:\n"
    "  [{\"op\": \"msg_req\", \"size\": 1000, \"count\": 50}, {\"op\": \"msg_resp\", \"count\": "
    "50}]\n\n"
    "A size or offset in quotes may have a unit, as in \"64K\" or \"1.5M\". The file may be up to\n"
    "16 MiB long, and one step up to 64 KiB.\n\n"
    "Operations:\n"
    "  msg_req, msg_inject_req, tag_req           ask for a message of \"size\" bytes\n"
    "  read_req, write_req                        have the server read or write \"size\" bytes\n"
    "                                             at \"offset\" (which is also tag_req's tag)\n"
    "  msg_resp, tag_resp, read_resp, write_resp  take the oldest reply of that kind\n"
    "  hello, goodbye, sleep (for \"ms\"), noop, exit\n\n"
    "Examples:\n"
    "  pindown stress steps.json\n"
    "  pindown stress steps.json --threads 32 --clients 16 --rounds 100\n"
    "  pindown stress --server --listen 192.0.2.1:7471\n"
    "  pindown stress steps.json --connect 192.0.2.1:7471\n\n"
    "Exit status: 0 for a pass, 1 for a failure or a bad file, 2 for a wrong command line.\n";

enum { OPTION_TIMEOUT = 256, OPTION_SERVER, OPTION_CONNECT, HELP_SHOWN = -1 };

static int check_address(const char *option, const char *text, bool any_port)
{
    struct pindown_address address;
    const int error = pindown_address_parse(text, &address);
    if (error)
        return (error == -EINVAL ? cli_usage_error : cli_error)("%s: %s", option,
                                                                pindown_last_error());
    return address.port || any_port ? CLI_OK : cli_usage_error("%s: the port cannot be 0", option);
}

static int take_option(int option, char **argv, struct settings *settings)
{
    switch (option) {
    case 'c':
        return cli_parse_count("--clients", optarg, 1, MAX_CLIENTS, &settings->clients);
    case 'r':
        return cli_parse_count("--rounds", optarg, 1, MAX_COUNT, &settings->rounds);
    case 't':
        return cli_parse_count("--threads", optarg, 1, MAX_THREADS, &settings->threads);
    case OPTION_TIMEOUT:
        return cli_parse_count("--timeout", optarg, 1, 86400, &settings->timeout_s);
    case 'l':
        settings->listen = optarg;
        return check_address("--listen", optarg, true);
    case OPTION_CONNECT:
        settings->connect = optarg;
        return check_address("--connect", optarg, false);
    case 'p':
        settings->provider = optarg;
        return !strcmp(optarg, "tcp") || !strcmp(optarg, "verbs")
                   ? CLI_OK
                   : cli_usage_error("--provider is tcp or verbs, not '%s'", optarg);
    case OPTION_SERVER:
        settings->server_only = true;
        return CLI_OK;
    case 'h':
        fputs(help, stdout);
        return HELP_SHOWN;
    default:
        return cli_option_error(option, argv);
    }
}

static int read_command_line(int argc, char **argv, struct settings *settings)
{
    static const struct option options[] = {
        {"clients", required_argument, NULL, 'c'},
        {"rounds", required_argument, NULL, 'r'},
        {"threads", required_argument, NULL, 't'},
        {"listen", required_argument, NULL, 'l'},
        {"provider", required_argument, NULL, 'p'},
        {"timeout", required_argument, NULL, OPTION_TIMEOUT},
        {"server", no_argument, NULL, OPTION_SERVER},
        {"connect", required_argument, NULL, OPTION_CONNECT},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    for (int option; (option = getopt_long(argc, argv, ":c:r:t:l:p:h", options, NULL)) != -1;) {
        const int status = take_option(option, argv, settings);
        if (status != CLI_OK)
            return status;
    }
    if (settings->server_only &&
        (optind < argc || settings->connect || settings->clients || settings->rounds))
        return cli_usage_error("--server takes no control file, --connect, --clients or --rounds");
    if (settings->connect && (settings->listen || settings->threads))
        return cli_usage_error(
            "--listen and --threads are options of the server, and cannot be used with --connect");
    if (!settings->server_only && optind != argc - 1)
        return cli_usage_error("name one control file");
    settings->file = argv[optind];
    settings->clients = settings->clients ? settings->clients : 4;
    settings->rounds = settings->rounds ? settings->rounds : 3;
    settings->threads = settings->threads ? settings->threads : 8;
    return CLI_OK;
}

static int check_sleeps(const struct settings *settings)
{
    uint64_t asleep = 0;
    for (size_t i = 0; i < settings->script.count; i++) {
        const struct step *const step = &settings->script.steps[i];
        if (step->action == DO_SLEEP)
            asleep += step->ms * step->count;
        else if (step->action != DO_NOTHING && step->count)
            asleep = 0;
        if (asleep >= settings->timeout_s * 1000)
            return cli_error("%s:%zu: the server drops a client that sleeps for %" PRIu64
                             " s: raise --timeout",
                             settings->file, step->line, settings->timeout_s);
    }
    return CLI_OK;
}

static int load_script(struct settings *settings)
{
    FILE *const file = fopen(settings->file, "re");
    if (!file)
        return cli_error("cannot open %s: %s", settings->file, strerror(errno));
    char *const text = malloc(MAX_CONTROL_SIZE + 1);
    const size_t len = text ? fread(text, 1, MAX_CONTROL_SIZE + 1, file) : 0;
    struct mistake mistake;
    int status;
    if (!text || ferror(file))
        status = cli_error("cannot read %s: %s", settings->file, strerror(errno));
    else if (!control_parse(text, len, &settings->script, &mistake))
        status = cli_error("%s:%zu: %s", settings->file, mistake.line, mistake.text);
    else
        status = check_sleeps(settings);
    free(text);
    fclose(file);
    return status;
}

static int serve_until_signal(const struct settings *settings)
{
    sigset_t stop;
    sigemptyset(&stop);
    sigaddset(&stop, SIGINT);
    sigaddset(&stop, SIGTERM);
    sigprocmask(SIG_BLOCK, &stop, NULL);
    if (server_start(settings) != CLI_OK)
        return CLI_FAILED;
    struct server_report report;
    server_settle(0, &report);
    cli_note_if_ipv6_only(report.address.text);
    printf("serving on %s at %s\n", report.provider, report.address.text);
    fflush(stdout);
    int signal;
    sigwait(&stop, &signal);
    /* A second Ctrl-C does not wait for the report. */
    sigprocmask(SIG_UNBLOCK, &stop, NULL);
    server_settle(10, &report);
    report_server(&report);
    return judge_server(&report);
}

/* Libraries under libfabric catch these signals as they load, and turn a crash into exit 1. */
static void restore_signals(void)
{
    static const int taken[] = {SIGINT, SIGTERM, SIGSEGV, SIGBUS,
                                SIGILL, SIGABRT, SIGALRM, SIGCHLD};
    for (size_t i = 0; i < sizeof taken / sizeof *taken; i++)
        signal(taken[i], SIG_DFL);
}

/*
 * By default glibc raises its mapping threshold, and then keeps large blocks. No buffer's addresses
 * would get new pages, which is what tests the cache, and the server's resident size would show
 * only its peak.
 */
static void return_freed_memory(void)
{
#ifdef __GLIBC__
    mallopt(M_MMAP_THRESHOLD, 256 << 10);
#endif
}

int main(int argc, char **argv)
{
    struct settings settings = {.timeout_s = 60};
    cli_set_name("pindown stress");
    restore_signals();
    return_freed_memory();
    int status = read_command_line(argc, argv, &settings);
    if (status != CLI_OK)
        return cli_finish(status == HELP_SHOWN ? CLI_OK : status);
    /* exit() would unload libfabric under the server's threads. */
    if (settings.server_only)
        _exit(cli_finish(serve_until_signal(&settings)));
    status = load_script(&settings);
    if (status == CLI_OK)
        status = rounds_run(&settings);
    free(settings.script.steps);
    return cli_finish(status);
}
