/* SPDX-License-Identifier: MIT */
/* Tests "pindown stress" as people run it: on verbs if PINDOWN_TEST_ADDR is set, else on tcp. */
#include "support/harness.h"
#include "wire.h"

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PATIENCE_MS = 60000 };

struct process {
    pid_t pid;
    FILE *stream;
    char output[1 << 14]; /* stdout and stderr */
};

/* By default each process would spend most of its time zeroing 64 MiB of receive buffers. */
__attribute__((constructor)) static void keep_libfabric_small(void)
{
    setenv("FI_OFI_RXM_MSG_RX_SIZE", "512", 0);
}

static const char *provider(void)
{
    return getenv("PINDOWN_TEST_ADDR") ? "verbs" : "tcp";
}

/* script is the command's stdin, with ' for ". The words of the command line have no spaces. */
__attribute__((format(printf, 2, 3))) static struct process *start(const char *script,
                                                                   const char *format, ...)
{
    static struct process processes[32], *next = processes;
    char line[1024], *argv[32] = {PINDOWN_COMMAND, "stress"};
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    for (size_t i = 2; (argv[i] = strtok(i == 2 ? line : NULL, " ")) != NULL;)
        i++;
    const int input = memfd_create("script", 0);
    for (const char *c = script; *c; c++)
        CHECK_EQ(write(input, *c == '\'' ? "\"" : c, 1), 1);
    int ends[2];
    CHECK_EQ(pipe(ends), 0);
    next->pid = fork();
    if (next->pid == 0) {
        dup2(input, STDIN_FILENO);
        dup2(ends[1], STDOUT_FILENO);
        dup2(ends[1], STDERR_FILENO);
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        execv(argv[0], argv);
        _exit(127);
    }
    close(input);
    close(ends[1]);
    next->stream = fdopen(ends[0], "r");
    return next++;
}

static const char *listen_options(void)
{
    static char text[128];
    const char *const host = getenv("PINDOWN_TEST_ADDR");
    snprintf(text, sizeof text, "--provider %s --listen %s:0", provider(),
             host ? host : "127.0.0.1");
    return text;
}

/* The read ends only when every descendant has exited, and so closed the pipe. */
static int finish(struct process *process)
{
    const size_t len = fread(process->output, 1, sizeof process->output - 1, process->stream);
    process->output[len] = '\0';
    fclose(process->stream);
    int status;
    CHECK_EQ(waitpid(process->pid, &status, 0), process->pid);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

static void expect_text(const struct process *process, const char *words)
{
    if (!strstr(process->output, words))
        FAIL("no \"%s\" in:\n%s", words, process->output);
}

static void expect_end(struct process *process, int status, const char *words)
{
    const int got = finish(process);
    if (got != status)
        FAIL("status %d, not %d:\n%s", got, status, process->output);
    expect_text(process, words);
}

static uint64_t number_before(const struct process *process, const char *words)
{
    expect_text(process, words);
    const char *digit = strstr(process->output, words);
    while (digit > process->output && digit[-1] >= '0' && digit[-1] <= '9')
        digit--;
    return strtoull(digit, NULL, 10);
}

static void expect_row(const struct process *process, const char *name, int requests, int verified)
{
    char row[64];
    snprintf(row, sizeof row, "\n%-9s %10d %10d ", name, requests, verified);
    expect_text(process, row);
}

TEST_FOR(quick_the_sample_passes, 120)
{
    CHECK_EQ(chdir(EXAMPLES), 0);
    struct process *const run = start("", "stress.json -c 2 -r 1 %s", listen_options());
    expect_end(run, 0, "\npassed in ");
    expect_text(run, provider());
    expect_row(run, "msg", 2 * 2004, 2 * 2003);
    expect_row(run, "tag", 2 * 2, 2 * 2);
    expect_row(run, "read", 2 * 21, 2 * 21);
    expect_row(run, "write", 2 * 2, 2);
    expect_text(run, "clients: 2 exited on purpose");
    expect_text(run, " 0 refused");
    expect_text(run, "0 clients, 0 pins left over");
    /* The last message of each client is never taken. */
    CHECK_OP(number_before(run, " cut short"), >=, 2);
}

TEST_FOR(quick_clients_exit_while_the_server_is_busy, 120)
{
    struct process *const run =
        start("[{'op':'msg_req','size':1000000},{'op':'tag_req'},{'op':'read_req','size':64000},"
              "{'op':'write_req','size':56000},{'op':'write_resp'},{'op':'read_resp'},"
              "{'op':'tag_resp'},{'op':'msg_resp'},{'op':'write_req','size':10000000},"
              "{'op':'msg_req','count':8},{'op':'sleep','ms':1},{'op':'exit'}]",
              "/dev/stdin -c 3 -r 1 %s", listen_options());
    expect_end(run, 0, "0 clients, 0 pins left over");
    expect_text(run, provider());
    expect_row(run, "msg", 3 * 9, 3);
    expect_row(run, "write", 3 * 2, 3);
}

TEST_FOR(quick_replies_may_be_taken_in_any_order_or_never, 120)
{
    struct process *const run =
        start("[{'op':'tag_req','size':3000,'count':3000},{'op':'msg_inject_req','count':6000},"
              "{'op':'msg_req','size':99999,'count':9},{'op':'write_req','count':3},"
              "{'op':'write_resp','count':3},{'op':'msg_resp','count':6009},"
              "{'op':'tag_resp','count':3000},{'op':'read_req','size':3000000},{'op':'goodbye'},"
              "{'op':'hello'},{'op':'read_req','size':1},{'op':'read_resp'}]",
              "/dev/stdin -c 2 -r 1 -t 1 %s", listen_options());
    expect_end(run, 0, "clients: 0 exited");
    expect_row(run, "msg", 2 * 6009, 2 * 6009);
    expect_row(run, "tag", 2 * 3000, 2 * 3000);
    expect_row(run, "read", 2 * 2, 2);
}

static void sabotage(const char *harm)
{
    setenv("SABOTAGE", harm, 1);
    setenv("LD_PRELOAD", SABOTAGE_LIBRARY, 1);
    setenv("ASAN_OPTIONS", "verify_asan_link_order=0:handle_abort=0", 1);
}

static const char *const harms[] = {"msg",          "tag",          "write", "shifted",
                                    "read",         "short",        "lost",  "leaked_pin",
                                    "client_crash", "server_crash", NULL};

TEST_EACH(quick_harm_fails_the_run, harms)
{
    static const char *const words[] = {
        ":1: client 1 of round 1, msg_req: wrong byte at 4999 of the 5000 in the payload",
        ":2: client 1 of round 1, tag_req: wrong byte at 4999 of",
        "write_req: wrong byte at 4999 of",
        "wrong byte at 8 of the 9 before the payload",
        "read_req: the server answered: it read a wrong byte",
        "the reply has the wrong length",
        "tag_resp: no reply in 4 s",
        "the server has 1 pins left over",
        "client 1 of round 1 died: Aborted",
        "the server died: Aborted",
    };
    sabotage(harms[variant]);
    struct process *const run =
        start("[{'op':'msg_req','size':5000},{'op':'msg_resp'},\n"
              "{'op':'tag_req','size':5000},{'op':'tag_resp'},\n"
              "{'op':'write_req','size':5000,'offset':9},{'op':'write_resp'},\n"
              "{'op':'read_req','size':5000},{'op':'read_resp'}]",
              "/dev/stdin -c 1 -r 1 --timeout %d", strcmp(harms[variant], "lost") ? 60 : 4);
    expect_end(run, 1, words[variant]);
    expect_text(run, "\nFAILED in ");
}

TEST(quick_wrong_command_lines_and_files_are_named)
{
    expect_end(start("", "--help"), 0, "Examples:");
    expect_end(start("", "-r 1"), 2, "name one control file");
    expect_end(start("", "a --clients 513"), 2, "--clients");
    expect_end(start("", "a --provider udp"), 2, "tcp or verbs");
    expect_end(start("", "a --listen 127.0.0.1"), 2, "--listen: ");
    expect_end(start("", "a --server"), 2, "--server takes no control file");
    expect_end(start("", "/nonexistent"), 1, "No such file");
    expect_end(start("", "/"), 1, "Is a directory");
    expect_end(start("", "/dev/zero"), 1, "larger than 16 MiB");
    expect_end(start("[\n{'op':'\\u001b[2J'}]", "/dev/stdin"), 1,
               "/dev/stdin:2: unknown operation \"\\x1b[2J\"");
    expect_end(start("[{'op':'sleep','ms':30000,'count':2}]", "/dev/stdin"), 1, "raise --timeout");
}

TEST(quick_an_interrupt_leaves_nothing_running)
{
    struct process *const run = start("[{'op':'sleep','ms':500000}]", "/dev/stdin --timeout 600");
    char line[256];
    CHECK(fgets(line, sizeof line, run->stream) && strstr(line, "3 rounds of 4 clients"));
    CHECK_EQ(kill(run->pid, SIGINT), 0);
    CHECK_EQ(finish(run), -SIGINT);
}

static struct pindown_fabric *fabric;
static char address[PINDOWN_ADDRESS_SIZE];

static uint64_t send_as_new_peer(const void *bytes, size_t len, bool greet)
{
    uint64_t peer;
    CHECK_OK(pindown_fabric_connect(fabric, address, PATIENCE_MS, &peer));
    unsigned char hello[REQUEST_SIZE];
    request_encode(&(struct request){.kind = KIND_HELLO}, hello);
    if (greet)
        CHECK_OK(pindown_fabric_inject(fabric, peer, hello, sizeof hello));
    /* The server may hang up before this has completed. */
    pindown_fabric_send(fabric, peer, bytes, len, PATIENCE_MS, PINDOWN_BLOCK);
    return peer;
}

static void expect_to_be_dropped(const void *bytes, size_t len, bool greet)
{
    const uint64_t peer = send_as_new_peer(bytes, len, greet);
    char byte;
    const int error = pindown_fabric_recv_wait(fabric, peer, &byte, 1, PATIENCE_MS, NULL);
    CHECK(error == -ECONNRESET || error == -ENOTCONN);
    CHECK_OK(pindown_fabric_disconnect(fabric, peer));
}

static void expect_an_error_reply(const struct request *request, int expected)
{
    unsigned char bytes[REQUEST_SIZE];
    request_encode(request, bytes);
    const uint64_t peer = send_as_new_peer(bytes, sizeof bytes, true);
    struct pindown_completion got;
    CHECK_OK(pindown_fabric_recv_tagged_wait(fabric, peer, reply_tag(request), 0, bytes,
                                             sizeof bytes, PATIENCE_MS, &got));
    int error;
    CHECK(!reply_decode(bytes, got.len, request, &error));
    CHECK_EQ(error, expected);
    CHECK_OK(pindown_fabric_disconnect(fabric, peer));
}

/* Returns how many requests the server must have refused. */
static uint64_t send_bad_requests(void)
{
    static unsigned char bytes[2 << 20];
    static const size_t lengths[] = {0, REQUEST_SIZE - 1, REQUEST_SIZE + 1, sizeof bytes};
    static const struct request requests[] = {
        {.kind = KIND_GOODBYE + 1},
        {.kind = KIND_MSG, .size = UINT64_MAX - 8},
        {.kind = KIND_MSG, .size = MAX_PAYLOAD + 1},
        {.kind = KIND_INJECT, .size = MAX_INJECTED + 1},
        {.kind = KIND_WRITE, .size = 2, .offset = UINT64_MAX},
    };
    uint64_t count = 2;
    expect_to_be_dropped(bytes, REQUEST_SIZE, true);
    request_encode(&(struct request){.kind = KIND_MSG, .size = 1}, bytes);
    expect_to_be_dropped(bytes, REQUEST_SIZE, false);
    for (size_t i = 0; i < sizeof lengths / sizeof *lengths; i++, count++)
        expect_to_be_dropped(bytes, lengths[i], true);
    for (size_t i = 0; i < sizeof requests / sizeof *requests; i++, count++) {
        request_encode(&requests[i], bytes);
        expect_to_be_dropped(bytes, REQUEST_SIZE, true);
    }

    struct request request = {.kind = KIND_WRITE, .size = 101};
    expect_an_error_reply(&request, -EINVAL);
    struct pindown_region *region;
    CHECK_OK(pindown_region_expose(fabric, bytes, 100, PINDOWN_REMOTE_READ, &region));
    pindown_region_descriptor(region, request.descriptor);
    request.kind = KIND_READ;
    expect_an_error_reply(&request, -ERANGE);
    request.kind = KIND_WRITE;
    request.size = 100;
    expect_an_error_reply(&request, -EACCES);
    return count;
}

TEST_FOR(quick_the_server_survives_bad_requests, 120)
{
    struct process *const server = start("", "--server %s", listen_options());
    char line[256];
    CHECK(fgets(line, sizeof line, server->stream));
    if (sscanf(line, "serving on %*s at %63s", address) != 1)
        FAIL("%s", line);
    const struct pindown_fabric_options options = {
        .size = sizeof options, .toward = address, .provider = provider()};
    CHECK_OK(pindown_fabric_open(&options, &fabric));
    const uint64_t refused = send_bad_requests();
    CHECK_OK(pindown_fabric_close(fabric));

    struct process *const clients =
        start("[{'op':'write_req','size':70000},{'op':'write_resp'}]",
              "/dev/stdin -c 1 -r 1 -p %s --connect %s", provider(), address);
    expect_end(clients, 0, "\npassed in ");
    CHECK_EQ(kill(server->pid, SIGINT), 0);
    expect_end(server, 0, "0 clients, 0 pins left over");
    CHECK_EQ(number_before(server, " refused"), refused);
    CHECK_EQ(number_before(server, " failed,"), 3);
}

/* A leak shows in every fifth of a run, while a provider's pool grows only at a new peak. */
static bool memory_is_flat(const struct process *run)
{
    enum { CLIENTS_IN_A_FIFTH = 320, POOL_STEPS_KIB = 40000 };
    /* Under rxm, each client touches 2 KiB more of a block that was allocated at the start. */
    const long noise_kib = CLIENTS_IN_A_FIFTH * (strstr(run->output, "ofi_rxm") ? 4L : 1L);
    static const char words[] = "each fifth of the rounds:";
    expect_text(run, words);
    char *text = strstr(run->output, words) + strlen(words);
    const long first = strtol(text, &text, 10);
    long last = first, least_growth = LONG_MAX;
    for (int i = 1; i < 5; i++) {
        const long next = strtol(text, &text, 10);
        CHECK_OP(next, >, 0);
        least_growth = next - last < least_growth ? next - last : least_growth;
        last = next;
    }
    return least_growth < noise_kib && last - first < POOL_STEPS_KIB;
}

TEST_FOR(long_run_keeps_memory_flat_and_no_pin, 1800)
{
    struct process *const run =
        start("[{'op':'msg_req','size':20000},{'op':'tag_req','size':900,'count':5},"
              "{'op':'read_req','size':20000},{'op':'write_req','size':30000,'offset':3},"
              "{'op':'write_resp'},{'op':'read_resp'},{'op':'tag_resp','count':5},"
              "{'op':'msg_resp'},{'op':'msg_req','size':50000},{'op':'read_req','size':50000},"
              "{'op':'write_req','size':300000},{'op':'sleep','ms':1},{'op':'exit'}]",
              "/dev/stdin --threads 32 --clients 16 --rounds 100 %s", listen_options());
    expect_end(run, 0, "0 clients, 0 pins left over");
    fputs(run->output, stdout);
    expect_text(run, "clients: 1600 exited on purpose");
    CHECK(memory_is_flat(run));
}

TEST_FOR(long_run_would_show_a_leak, 120)
{
    sabotage("leaked_memory");
    struct process *const run =
        start("[{'op':'msg_req','size':500000},{'op':'msg_resp'}]", "/dev/stdin -c 1 -r 20");
    expect_end(run, 0, "\npassed in ");
    CHECK(!memory_is_flat(run));
}
