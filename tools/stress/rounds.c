/* SPDX-License-Identifier: MIT */
/*
 * The parent process, which forks the server and the clients and collects their results. It opens
 * no endpoint itself, since one would not survive its forks.
 */
#include "rounds.h"
#include "cli.h"
#include "client.h"
#include "now.h"
#include "report.h"

#include <errno.h>
#include <inttypes.h>
#include <pindown/libfabric.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* Memory is sampled only from this many rounds on. In a shorter run it is still warming up. */
enum { ROUNDS_FOR_SAMPLES = 20 };

struct run {
    const struct settings *settings;
    const char *address;
    pid_t server; /* 0 if it is elsewhere, or has ended */
    int channel;  /* sending a byte asks for a report; 1 waits for the clients to leave first */
    struct server_report report;
    uint64_t resident[MEMORY_SAMPLES];
    size_t samples;
    pid_t clients[MAX_CLIENTS];
    struct tally *tallies; /* one for each client, then their sum */
};

/* However the parent ends, no child outlives it. */
static pid_t fork_child(void)
{
    const pid_t parent = getpid();
    fflush(NULL);
    const pid_t child = fork();
    if (child == 0 && (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent))
        _exit(CLI_FAILED);
    if (child < 0)
        cli_error("cannot start a process: %s; try fewer --clients", strerror(errno));
    return child;
}

/* A child that exits with CLI_FAILED has said why. */
static int explain_end(const char *name, int status)
{
    if (WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM)
        return cli_error("%s hung", name);
    if (WIFSIGNALED(status))
        return cli_error("%s died: %s", name, strsignal(WTERMSIG(status)));
    if (WEXITSTATUS(status) != CLI_FAILED)
        return cli_error("%s ended with status %d", name, WEXITSTATUS(status));
    return CLI_FAILED;
}

static _Noreturn void be_server(const struct settings *settings, int channel)
{
    if (server_start(settings) != CLI_OK)
        _exit(CLI_FAILED);
    for (char byte; read(channel, &byte, 1) == 1;) {
        struct server_report report;
        server_settle(byte ? settings->timeout_s + 5 : 0, &report);
        send(channel, &report, sizeof report, MSG_NOSIGNAL);
    }
    _exit(CLI_OK);
}

static int stop_server(struct run *run)
{
    int status = 0;
    if (run->server) {
        kill(run->server, SIGKILL);
        waitpid(run->server, &status, 0);
    }
    run->server = 0;
    return status;
}

static int ask_server(struct run *run, bool settled)
{
    struct pollfd channel = {.fd = run->channel, .events = POLLIN};
    send(run->channel, &(char){(char)settled}, 1, MSG_NOSIGNAL);
    const bool hung = poll(&channel, 1, (int)(2 * run->settings->timeout_s + 15) * 1000) == 0;
    if (!hung && read(run->channel, &run->report, sizeof run->report) == sizeof run->report)
        return CLI_OK;
    const int status = stop_server(run);
    return hung ? cli_error("the server hung") : explain_end("the server", status);
}

static int start_server(struct run *run)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return cli_error("cannot start the server: %s", strerror(errno));
    const pid_t child = fork_child();
    if (child == 0) {
        close(ends[0]);
        be_server(run->settings, ends[1]);
    }
    close(ends[1]);
    run->channel = ends[0];
    if (child < 0)
        return CLI_FAILED;
    run->server = child;
    run->address = run->report.address.text;
    return ask_server(run, false);
}

struct name {
    char text[64];
};

static struct name client_name(uint64_t round, size_t index)
{
    struct name name;
    snprintf(name.text, sizeof name.text, "client %zu of round %" PRIu64, index + 1, round);
    return name;
}

/* Returns at the first failure, with the other clients still running. */
static int await_clients(struct run *run, uint64_t round)
{
    const size_t count = run->settings->clients;
    for (size_t left = count; left;) {
        int status;
        const pid_t child = wait(&status);
        if (child < 0)
            return cli_error("cannot wait for the clients: %s", strerror(errno));
        if (child == run->server) {
            run->server = 0;
            return explain_end("the server", status);
        }
        for (size_t i = 0; i < count; i++) {
            if (run->clients[i] != child)
                continue;
            run->clients[i] = 0;
            left--;
            if (status)
                return explain_end(client_name(round, i).text, status);
        }
    }
    return CLI_OK;
}

static int run_round(struct run *run, uint64_t round)
{
    const size_t count = run->settings->clients;
    int status = CLI_OK;
    for (size_t i = 0; i < count && status == CLI_OK; i++) {
        run->clients[i] = fork_child();
        if (run->clients[i] == 0)
            client_run(run->settings, run->address, client_name(round, i).text, &run->tallies[i]);
        status = run->clients[i] < 0 ? CLI_FAILED : CLI_OK;
    }
    if (status == CLI_OK)
        status = await_clients(run, round);
    for (size_t i = 0; i < count; i++) {
        if (run->clients[i] > 0 && kill(run->clients[i], SIGKILL) == 0)
            waitpid(run->clients[i], NULL, 0);
        run->clients[i] = 0;
    }
    return status;
}

static int run_all(struct run *run)
{
    const uint64_t rounds = run->settings->rounds;
    const bool live = cli_is_terminal(stderr);
    int status = CLI_OK;
    for (uint64_t round = 1; round <= rounds && status == CLI_OK; round++) {
        /* The cursor goes back, so that a client's message replaces this. */
        if (live)
            fprintf(stderr, "round %" PRIu64 " of %" PRIu64 "\r", round, rounds);
        status = run_round(run, round);
        if (status == CLI_OK && run->server && rounds >= ROUNDS_FOR_SAMPLES &&
            round == rounds * (run->samples + 1) / MEMORY_SAMPLES) {
            status = ask_server(run, true);
            run->resident[run->samples++] = run->report.resident;
        }
    }
    if (live)
        fputs("\033[K", stderr);
    return status;
}

static int conclude(struct run *run, int status)
{
    struct tally *const sum = &run->tallies[run->settings->clients];
    for (const struct tally *part = run->tallies; part < sum; part++)
        tally_merge(sum, part);
    report_clients(sum);
    if (!run->server)
        return status;
    if (ask_server(run, status == CLI_OK) != CLI_OK)
        return CLI_FAILED;
    report_server(&run->report);
    if (run->samples == MEMORY_SAMPLES)
        report_memory(run->resident);
    fflush(stdout);
    if (run->report.clients && status == CLI_OK)
        status = cli_error("the server still holds %" PRIu64 " clients that have ended",
                           run->report.clients);
    return judge_server(&run->report) == CLI_OK ? status : CLI_FAILED;
}

/*
 * Starting libfabric often takes longer than a client's whole script, so the parent does it once
 * for all. On verbs it must not, since children cannot share open devices. Each endpoint makes the
 * same call again, and reports any error then.
 */
static void start_libfabric_early(const struct settings *settings)
{
    const char *const text = settings->connect ? settings->connect : settings->listen;
    struct pindown_address address;
    if (settings->provider
            ? strcmp(settings->provider, "tcp") == 0
            : !text || (pindown_address_parse(text, &address) == 0 && address.loopback))
        pindown_libfabric_disable_cache();
}

int rounds_run(const struct settings *settings)
{
    struct run run = {.settings = settings, .address = settings->connect};
    const size_t len = (settings->clients + 1) * sizeof *run.tallies;
    run.tallies = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (run.tallies == MAP_FAILED)
        return cli_error("no memory for the results");
    start_libfabric_early(settings);
    int status = settings->connect ? CLI_OK : start_server(&run);
    if (status == CLI_OK) {
        printf("%" PRIu64 " rounds of %" PRIu64 " clients against ", settings->rounds,
               settings->clients);
        if (run.server)
            printf("%" PRIu64 " threads on %s at ", settings->threads, run.report.provider);
        puts(run.address);
        const uint64_t start = cli_now_ns();
        status = conclude(&run, run_all(&run));
        printf("%s%s%s in %.1f s\n", cli_style(stdout, status ? CLI_RED : CLI_GREEN),
               status ? "FAILED" : "passed", cli_style(stdout, CLI_PLAIN),
               (double)(cli_now_ns() - start) / 1e9);
    }
    stop_server(&run);
    munmap(run.tallies, len);
    return status;
}
