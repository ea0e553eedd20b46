/* SPDX-License-Identifier: MIT */
/* Prints the clients' and the server's results, and decides whether the server passed. */
#include "report.h"
#include "cli.h"

#include <inttypes.h>

static void print_time(uint64_t ns)
{
    if (ns < 1000000)
        printf(" %6.1f us", (double)ns / 1e3);
    else if (ns < 1000000000)
        printf(" %6.1f ms", (double)ns / 1e6);
    else
        printf(" %6.2f s ", (double)ns / 1e9);
}

static void print_cache(const char *whose, const struct cache_counts *counts)
{
    printf("%s cache: %" PRIu64 " hits, %" PRIu64 " misses, %" PRIu64 " invalidations, %" PRIu64
           " evictions, %" PRIu64 " pins, %" PRIu64 " unpins\n",
           whose, counts->hits, counts->misses, counts->invalidations, counts->evictions,
           counts->pins, counts->unpins);
}

void report_clients(const struct tally *tally)
{
    static const unsigned thousandths[] = {500, 900, 990, 1000};
    printf("\n%s%-9s %10s %10s %10s %9s %9s %9s %9s%s\n", cli_style(stdout, CLI_BOLD), "operation",
           "requests", "verified", "bytes", "p50", "p90", "p99", "max",
           cli_style(stdout, CLI_PLAIN));
    for (enum lane lane = 0; lane < LANES; lane++) {
        const struct lane_tally *const row = &tally->lanes[lane];
        if (!row->requests)
            continue;
        printf("%-9s %10" PRIu64 " %10" PRIu64 " %10s", lane_name(lane), row->requests,
               row->replies, cli_format_size(row->bytes).text);
        for (size_t i = 0; row->replies && i < sizeof thousandths / sizeof *thousandths; i++)
            print_time(tally_percentile(row, thousandths[i]));
        putchar('\n');
    }
    printf("\nclients: %" PRIu64 " exited on purpose\n", tally->exits);
    print_cache("client", &tally->cache);
}

void report_server(const struct server_report *report)
{
    printf("server: %" PRIu64 " answered, %" PRIu64 " failed, %" PRIu64 " cut short, %" PRIu64
           " refused\n",
           report->answered, report->failed, report->cut_short, report->refused);
    print_cache("server", &report->cache);
    printf("server at the end: %" PRIu64 " clients, %" PRIu64 " pins %s, %" PRIu64
           " KiB resident\n",
           report->clients, report->pins_left, report->clients ? "in use" : "left over",
           report->resident >> 10);
}

void report_memory(const uint64_t resident[MEMORY_SAMPLES])
{
    fputs("server after each fifth of the rounds:", stdout);
    for (size_t i = 0; i < MEMORY_SAMPLES; i++)
        printf(" %" PRIu64, resident[i] >> 10);
    puts(" KiB");
}

int judge_server(const struct server_report *report)
{
    int status = CLI_OK;
    if (report->wrong)
        status = cli_error("the server read a wrong byte in %" PRIu64 " requests", report->wrong);
    if (report->pins_left && !report->clients)
        status = cli_error("the server has %" PRIu64 " pins left over", report->pins_left);
    return status;
}
