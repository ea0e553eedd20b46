/* SPDX-License-Identifier: MIT */
/* The two ends of a ping-pong: pindown-fabric's, or fi_pingpong's. Each gets a CPU of its own. */
#include "../tools/common/now.h"
#include "fabric.h"
#include "workload.h"

#include <err.h>
#include <pindown/fabric.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* The program has a network namespace of its own, so these ports are free. */
#define ADDRESS "127.0.0.1:7000"
#define CONTROL_PORT "7001"
#define CONTROL_LISTENER ":1B59 00000000:0000 0A" /* as /proc/net/tcp shows it */

enum { LIMIT_MS = 60000 };

struct side {
    struct pindown_fabric *fabric;
    uint64_t peer;
    char *out, *in;
    size_t len;
    unsigned pending; /* completions to come */
};

static int must(int result)
{
    if (result < 0)
        errx(EXIT_FAILURE, "%s", pindown_last_error());
    return result;
}

static void spin(struct side *side)
{
    while (side->pending) {
        struct pindown_completion done;
        if (!must(pindown_fabric_poll(side->fabric, 1, 0, &done)))
            continue;
        if (done.error)
            errx(EXIT_FAILURE, "%s", done.why);
        side->pending--;
    }
}

/* Like fi_pingpong, it injects what is small enough. */
static void ping(struct side *side, enum method method)
{
    if (side->len <= PINDOWN_MAX_INJECT) {
        must(pindown_fabric_inject(side->fabric, side->peer, side->out, side->len));
        return;
    }
    must(pindown_fabric_send(side->fabric, side->peer, side->out, side->len, -1,
                             method == BLOCKING ? PINDOWN_BLOCK : NULL));
    side->pending += method != BLOCKING;
}

static void await(struct side *side, enum method method)
{
    if (method == BLOCKING) {
        must(pindown_fabric_recv_wait(side->fabric, side->peer, side->in, side->len, -1, NULL));
        return;
    }
    must(pindown_fabric_recv(side->fabric, side->peer, side->in, side->len, -1, NULL));
    side->pending++;
    spin(side);
}

static struct side connect_sides(size_t len, bool client)
{
    const struct pindown_fabric_options options = {.size = sizeof options,
                                                   .listen = client ? NULL : ADDRESS};
    struct side side = {.out = workload_map(len), .in = workload_map(len), .len = len};
    memset(side.out, client ? 'c' : 's', len);
    memset(side.in, 0, len);
    must(pindown_fabric_open(&options, &side.fabric));
    if (client) {
        must(pindown_fabric_connect(side.fabric, ADDRESS, LIMIT_MS, &side.peer));
        must(pindown_fabric_inject(side.fabric, side.peer, NULL, 0));
    } else {
        struct pindown_completion hello;
        must(pindown_fabric_recv_wait(side.fabric, PINDOWN_ANY_PEER, NULL, 0, LIMIT_MS, &hello));
        side.peer = hello.peer;
    }
    return side;
}

static void run_pindown(const struct pingpong *pingpong, bool client)
{
    struct side side = connect_sides(pingpong->len, client);
    const uint64_t start = cli_now_ns();
    for (size_t i = 0; i < pingpong->exchanges; i++) {
        (client ? ping : await)(&side, pingpong->method);
        (client ? await : ping)(&side, pingpong->method);
    }
    spin(&side);
    const double each = (double)(cli_now_ns() - start) / 1e3 / 2 / (double)pingpong->exchanges;
    for (size_t i = 0; i < side.len; i++)
        if (side.in[i] != (client ? 's' : 'c'))
            errx(EXIT_FAILURE, "byte %zu is wrong", i);
    must(pindown_fabric_close(side.fabric));
    printf("%f\n", each);
}

/* fi_pingpong's client does not retry its connection, so its server must be listening first. */
static void wait_for_control_port(void)
{
    for (int waited_ms = 0; waited_ms < LIMIT_MS; waited_ms += 10) {
        FILE *const sockets = fopen("/proc/self/net/tcp", "re");
        if (!sockets)
            err(EXIT_FAILURE, "/proc/self/net/tcp");
        bool found = false;
        for (char line[256]; !found && fgets(line, sizeof line, sockets);)
            found = strstr(line, CONTROL_LISTENER) != NULL;
        fclose(sockets);
        if (found)
            return;
        usleep(10 * 1000);
    }
}

static void run_fi_pingpong(const struct pingpong *pingpong, bool client)
{
    char len[24], exchanges[24];
    snprintf(len, sizeof len, "%zu", pingpong->len);
    snprintf(exchanges, sizeof exchanges, "%zu", pingpong->exchanges);
    if (client)
        wait_for_control_port();
    execlp("fi_pingpong", "fi_pingpong", "-p", "tcp", "-e", "rdm", "-S", len, "-I", exchanges,
           client ? "-P" : "-B", CONTROL_PORT, client ? "127.0.0.1" : NULL, NULL);
    err(77, "fi_pingpong (Debian has it in libfabric-bin)");
}

static void take_cpu(int nth)
{
    cpu_set_t allowed, one;
    CPU_ZERO(&one);
    sched_getaffinity(0, sizeof allowed, &allowed);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &allowed) && nth-- == 0)
            CPU_SET(cpu, &one);
    sched_setaffinity(0, sizeof one, &one);
}

static void start_side(const struct pingpong *pingpong, bool client, int output)
{
    fflush(NULL);
    const pid_t pid = fork();
    if (pid < 0)
        err(EXIT_FAILURE, "fork");
    if (pid > 0)
        return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    take_cpu(client);
    dup2(output, STDOUT_FILENO);
    (pingpong->method == FI_PINGPONG ? run_fi_pingpong : run_pindown)(pingpong, client);
    exit(EXIT_SUCCESS);
}

/* In fi_pingpong's table, usec/xfer is the seventh word of the second line. */
static double read_result(FILE *output, enum method method)
{
    char word[64] = "";
    for (int i = 0; i < (method == FI_PINGPONG ? 8 + 7 : 1); i++)
        if (fscanf(output, "%63s", word) != 1)
            word[0] = '\0';
    const double each = strtod(word, NULL);
    if (each <= 0)
        errx(EXIT_FAILURE, "the client gave no time");
    return each;
}

double pingpong_run(const struct pingpong *pingpong)
{
    FILE *const outputs[2] = {tmpfile(), tmpfile()};
    if (!outputs[0] || !outputs[1])
        err(EXIT_FAILURE, "tmpfile");
    for (int client = 0; client < 2; client++)
        start_side(pingpong, client, fileno(outputs[client]));
    for (int status; wait(&status) > 0;)
        if (status)
            exit(WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_FAILURE);
    rewind(outputs[1]);
    const double each = read_result(outputs[1], pingpong->method);
    fclose(outputs[0]);
    fclose(outputs[1]);
    return each;
}
