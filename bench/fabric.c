/* SPDX-License-Identifier: MIT */
/* A ping-pong over tcp on loopback: pindown-fabric against libfabric's own fi_pingpong. */
#include "fabric.h"
#include "netns.h"
#include "workload.h"

#include <err.h>
#include <getopt.h>
#include <stdlib.h>

enum { MAX_ROUNDS = 99, SMALL = 64, LARGE = 1 << 20 };

static const char usage[] =
    "usage: bench-fabric [--rounds N] [--exchanges N] [--json FILE]\n"
    "\n"
    "Times messages of 64 bytes and of 1 MiB between two processes, with fi_pingpong and with\n"
    "pindown-fabric in turn, and prints the medians. It needs two idle CPUs.\n"
    "\n"
    "  --rounds N     turns for each (default 9)\n"
    "  --exchanges N  round trips in a turn (default 30,000 small or 1,000 large)\n"
    "  --json FILE    also write the figures there; - for standard output alone\n";

static const char *const names[METHODS] = {"fi_pingpong", "pindown, polling", "pindown, blocking"};

/* Gives the median time of polling over that of fi_pingpong. */
static double measure(struct report *report, size_t len, size_t exchanges, size_t rounds)
{
    double times[METHODS][MAX_ROUNDS];
    for (size_t round = 0; round < rounds; round++) {
        for (size_t turn = 0; turn < METHODS; turn++) {
            const enum method method = (enum method)((round + turn) % METHODS);
            times[method][round] = pingpong_run(&(struct pingpong){method, len, exchanges});
        }
    }
    for (int method = 0; method < METHODS; method++) {
        const double us = workload_median(times[method], rounds);
        const double least = times[method][0], most = times[method][rounds - 1];
        report_text(report, "%8zu  %-18s %9.2f %9.2f %9.2f %8.0f\n", len, names[method], us, least,
                    most, (double)len / us);
        report_row(report, "\"bytes\": %zu, \"way\": \"%s\", \"us\": %.2f", len, names[method], us);
    }
    return times[POLLING][rounds / 2] / times[FI_PINGPONG][rounds / 2];
}

int main(int argc, char **argv)
{
    static const struct option options[] = {{"rounds", required_argument, NULL, 'r'},
                                            {"exchanges", required_argument, NULL, 'e'},
                                            {"json", required_argument, NULL, 'j'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    size_t rounds = 9, exchanges = 0;
    const char *json = NULL;
    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        if (option == 'r') {
            rounds = workload_number("--rounds", optarg, 1, MAX_ROUNDS);
        } else if (option == 'e') {
            exchanges = workload_number("--exchanges", optarg, 1, 100000000);
        } else if (option == 'j') {
            json = optarg;
        } else {
            fputs(usage, option == 'h' ? stdout : stderr);
            return option == 'h' ? EXIT_SUCCESS : 2;
        }
    }
    struct report report;
    report_open(&report, json, "\"benchmark\": \"fabric\"");
    /* fi_pingpong listens on every address, so it is kept away from the machine's. */
    const char *const refusal = netns_isolate();
    if (refusal)
        errx(77, "%s", refusal);
    report_text(&report, "%8s  %-18s %9s %9s %9s %8s\n", "bytes", "way", "us/msg", "least", "most",
                "MB/s");
    const double small = measure(&report, SMALL, exchanges ? exchanges : 30000, rounds);
    const double large = measure(&report, LARGE, exchanges ? exchanges : 1000, rounds);
    report_text(&report, "\nlatency at 64 bytes: %.2f times fi_pingpong's (target: at most 1.15)\n",
                small);
    report_text(&report, "bandwidth at 1 MiB:  %.0f%% of fi_pingpong's (target: at least 90%%)\n",
                100 / large);
    report_close(&report);
    return EXIT_SUCCESS;
}
