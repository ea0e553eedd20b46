/* SPDX-License-Identifier: MIT */
/* How much of a link pindown fills: copies and durable appends, in turns with a plain socket. */
#include "link.h"
#include "samples.h"
#include "workload.h"

#include <err.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MAX_ROUNDS = 99, MAX_APPENDS = 1000, MAX_MIB = 1 << 20, SECRET_SIZE = 32 };

static const char usage[] =
    "usage: bench-link [OPTION]...\n"
    "\n"
    "Times 'pindown write' and 'pindown read', with their start-up, in turns with a plain TCP\n"
    "socket and a bare libfabric program: over a link with a delay, and on loopback. Then times\n"
    "small durable appends over the link. It makes its own network namespaces, and three files in\n"
    "the current folder.\n"
    "\n"
    "  --rounds N         turns for each (default 5)\n"
    "  --round-trip-ms N  of the link (default 20)\n"
    "  --far-mib N        the size of a copy over the link (default 1,024; 0 leaves it out)\n"
    "  --loopback-mib N   the size of a copy on loopback (default 4,096; 0 leaves it out)\n"
    "  --appends N        (default 51; 0 leaves them out)\n"
    "  --json FILE        also write the figures there; - for standard output alone\n";

enum { PLAIN, PINDOWN, BARE, METHODS };

static const struct method methods[METHODS] = {
    [PLAIN] = {"plain socket", plain_serve, plain_serve, plain_copy, plain_append},
    [PINDOWN] = {"pindown", commands_serve, region_serve, commands_copy, region_append},
    [BARE] = {"bare libfabric", bare_serve, NULL, bare_copy, NULL},
};

static const struct route far = {NETNS_SERVER_ADDRESS, NETNS_SERVER_ADDRESS ":7464", NETNS_CLIENT},
                          loopback = {"127.0.0.1", "127.0.0.1:7464", NETNS_SERVER};

struct settings {
    size_t rounds, round_trip_ms, far_mib, loopback_mib, appends;
    const char *json;
};

/*
 * A virtual machine's host may have taken free pages back, and their first use is then several
 * times slower. So the memory that a copy will need for the page cache is touched and freed first.
 */
static void warm_memory(size_t len)
{
    void *const pages = workload_map(len);
    madvise(pages, len, MADV_HUGEPAGE);
    memset(pages, 1, len);
    munmap(pages, len);
}

static double time_copy(const struct method *method, const struct route *route, size_t len,
                        enum direction direction)
{
    warm_memory(len);
    const double start = now_ns();
    const pid_t client = process_fork();
    if (client == 0) {
        netns_enter(route->client_side);
        method->copy(route, direction);
        _exit(EXIT_SUCCESS);
    }
    process_wait(client);
    return (now_ns() - start) / 1e9;
}

/* Each turn writes to a file of zeros, reads that back, and checks both copies. */
static void take_turn(const struct method *method, const struct route *route, size_t len,
                      double seconds[DIRECTIONS])
{
    scratch_allocate(SERVED_FILE, len);
    const pid_t server = method->serve_file(route);
    seconds[WRITE] = time_copy(method, route, len, WRITE);
    scratch_compare(SERVED_FILE, INPUT_FILE);
    seconds[READ] = time_copy(method, route, len, READ);
    scratch_compare(OUTPUT_FILE, INPUT_FILE);
    unlink(OUTPUT_FILE);
    process_kill(server);
}

struct copies {
    const char *link;
    const struct route *route;
    size_t mib;
    int target_percent;
};

static void report_copies(struct report *report, const struct copies *copies, const char *verb,
                          double rates[METHODS][MAX_ROUNDS], size_t rounds)
{
    double medians[METHODS];
    for (int method = 0; method < METHODS; method++) {
        medians[method] = workload_median(rates[method], rounds);
        report_text(report, "%-9s %6zu  %-6s %-14s %7.0f %7.0f %7.0f", copies->link, copies->mib,
                    verb, methods[method].name, medians[method], rates[method][0],
                    rates[method][rounds - 1]);
        if (method != PLAIN)
            report_text(report, "  %3.0f%%", 100 * medians[method] / medians[PLAIN]);
        if (method == PINDOWN)
            report_text(report, " (target: at least %d%%)", copies->target_percent);
        report_text(report, "\n");
        report_row(report,
                   "\"link\": \"%s\", \"mib\": %zu, \"work\": \"%s\", \"method\": \"%s\", "
                   "\"mib_per_s\": %.1f",
                   copies->link, copies->mib, verb, methods[method].name, medians[method]);
    }
}

static void measure_copies(struct report *report, const struct copies *copies, size_t rounds)
{
    if (!copies->mib)
        return;
    double rates[DIRECTIONS][METHODS][MAX_ROUNDS];
    scratch_fill(INPUT_FILE, copies->mib * MIB);
    for (size_t round = 0; round < rounds; round++) {
        for (size_t turn = 0; turn < METHODS; turn++) {
            const size_t method = (round + turn) % METHODS;
            double seconds[DIRECTIONS];
            take_turn(&methods[method], copies->route, copies->mib * MIB, seconds);
            for (int direction = 0; direction < DIRECTIONS; direction++)
                rates[direction][method][round] = (double)copies->mib / seconds[direction];
        }
    }
    report_copies(report, copies, "write", rates[WRITE], rounds);
    report_copies(report, copies, "read", rates[READ], rounds);
}

static double time_round_trip(size_t count)
{
    double ns[MAX_APPENDS];
    const pid_t server = plain_serve(&far);
    netns_enter(NETNS_CLIENT);
    plain_ping(&far, count, ns);
    netns_enter(NETNS_SERVER);
    process_kill(server);
    return workload_median(ns, count) / 1e6;
}

static double time_append(const struct method *method, size_t count)
{
    static char records[MAX_APPENDS * RECORD_SIZE], log[LOG_START + sizeof records];
    const uint64_t end = LOG_START + count * RECORD_SIZE;
    double ns[MAX_APPENDS];
    scratch_fill(INPUT_FILE, sizeof records);
    scratch_load(INPUT_FILE, records, sizeof records);
    scratch_allocate(SERVED_FILE, sizeof log);
    const pid_t server = method->serve_log(&far);
    netns_enter(NETNS_CLIENT);
    method->append(&far, records, count, ns);
    netns_enter(NETNS_SERVER);
    process_kill(server);
    scratch_load(SERVED_FILE, log, sizeof log);
    if (memcmp(log, &end, sizeof end) != 0 ||
        memcmp(log + LOG_START, records, count * RECORD_SIZE) != 0)
        errx(EXIT_FAILURE, "the log is wrong after the appends of %s", method->name);
    return workload_median(ns, count) / 1e6;
}

static void measure_appends(struct report *report, size_t count)
{
    if (!count)
        return;
    scratch_allocate(SERVED_FILE, LOG_START);
    const double round_trip = time_round_trip(count);
    report_text(report, "\nA durable append of %d bytes, with two syncs; a round trip is %.1f ms\n",
                RECORD_SIZE, round_trip);
    for (int method = PLAIN; method <= PINDOWN; method++) {
        const double ms = time_append(&methods[method], count);
        report_text(report, "%-13s %6.1f ms  %.2f round trips%s\n", methods[method].name, ms,
                    ms / round_trip, method == PINDOWN ? " (target: 1, and the syncs)" : "");
        report_row(report,
                   "\"work\": \"append\", \"method\": \"%s\", \"ms\": %.2f, \"round_trips\": %.2f",
                   methods[method].name, ms, ms / round_trip);
    }
}

static struct settings parse(int argc, char **argv)
{
    static const struct option options[] = {
        {"rounds", required_argument, NULL, 'r'},  {"round-trip-ms", required_argument, NULL, 't'},
        {"far-mib", required_argument, NULL, 'f'}, {"loopback-mib", required_argument, NULL, 'l'},
        {"appends", required_argument, NULL, 'a'}, {"json", required_argument, NULL, 'j'},
        {"help", no_argument, NULL, 'h'},          {0}};
    struct settings settings = {
        .rounds = 5, .round_trip_ms = 20, .far_mib = 1024, .loopback_mib = 4096, .appends = 51};
    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        if (option == 'r') {
            settings.rounds = workload_number("--rounds", optarg, 1, MAX_ROUNDS);
        } else if (option == 't') {
            settings.round_trip_ms = workload_number("--round-trip-ms", optarg, 1, 500);
        } else if (option == 'f') {
            settings.far_mib = workload_number("--far-mib", optarg, 0, MAX_MIB);
        } else if (option == 'l') {
            settings.loopback_mib = workload_number("--loopback-mib", optarg, 0, MAX_MIB);
        } else if (option == 'a') {
            settings.appends = workload_number("--appends", optarg, 0, MAX_APPENDS);
        } else if (option == 'j') {
            settings.json = optarg;
        } else {
            fputs(usage, option == 'h' ? stdout : stderr);
            exit(option == 'h' ? EXIT_SUCCESS : 2);
        }
    }
    return settings;
}

int main(int argc, char **argv)
{
    const struct settings settings = parse(argc, argv);
    const char *const refusal = netns_link_with_delay((unsigned)settings.round_trip_ms);
    if (refusal)
        errx(77, "%s", refusal);
    struct report report;
    report_open(&report, settings.json, "\"benchmark\": \"link\"");
    const size_t largest =
        settings.far_mib > settings.loopback_mib ? settings.far_mib : settings.loopback_mib;
    scratch_enter(3 * largest);
    scratch_fill(SECRET_FILE, SECRET_SIZE);

    char delay[16];
    snprintf(delay, sizeof delay, "%zu ms", settings.round_trip_ms);
    report_text(&report, "%-9s %6s  %-21s %7s %7s %7s\n", "link", "MiB", "", "MiB/s", "least",
                "most");
    measure_copies(&report, &(struct copies){delay, &far, settings.far_mib, 70}, settings.rounds);
    measure_copies(&report, &(struct copies){"loopback", &loopback, settings.loopback_mib, 85},
                   settings.rounds);
    measure_appends(&report, settings.appends);
    report_close(&report);
    return EXIT_SUCCESS;
}
