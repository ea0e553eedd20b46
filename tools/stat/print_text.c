/* SPDX-License-Identifier: MIT */
/* Prints a sample for people. */
#include <inttypes.h>
#include <string.h>

#include "cli.h"
#include "print.h"

enum { INDENT = 13, WIDTH = 100 };

static void print_label(const char *label)
{
    printf("  %-*s", INDENT - 2, label);
}

/* It breaks lines only at spaces, and so never inside a character. */
static void print_wrapped(const char *label, const char *text)
{
    print_label(label);
    for (size_t column = INDENT; *text;) {
        const size_t length = 1 + strcspn(text + 1, " ");
        const bool wraps = *text == ' ' && column + length > WIDTH;
        if (wraps) {
            printf("\n%*s", INDENT - 1, "");
            column = INDENT - 1;
        }
        fwrite(text, 1, length, stdout);
        column += length;
        text += length;
    }
    putchar('\n');
}

/* A share that is not all or nothing is never rounded to that. */
static double percent(uint64_t part, uint64_t whole)
{
    const double share = 100.0 * (double)part / (double)whole;
    return part == 0 || part == whole ? share : share < 0.1 ? 0.1 : share > 99.9 ? 99.9 : share;
}

static void print_gets(const char *label, const struct counts *counts)
{
    const uint64_t gets = counts_gets(counts);
    print_label(label);
    printf("%" PRIu64 " gets", gets);
    if (gets)
        printf(": %.1f%% hits (%.1f%% fast, %.1f%% slow), %" PRIu64 " missed",
               percent(counts->fast_hits + counts->slow_hits, gets),
               percent(counts->fast_hits, gets), percent(counts->slow_hits, gets), counts->misses);
    putchar('\n');
}

static void print_bytes(const char *label, uint64_t bytes, uint64_t limit, const char *remark)
{
    print_label(label);
    if (limit == NO_LIMIT)
        printf("%s, no limit\n", cli_format_size(bytes).text);
    else
        printf("%s of %s%s\n", cli_format_size(bytes).text, cli_format_size(limit).text, remark);
}

static void print_limits(const struct cache *cache)
{
    if (cache->budget == NO_LIMIT) {
        print_bytes("pinned", cache->bytes, cache->max_bytes, "");
    } else {
        print_label("pinned");
        printf("%s\n", cli_format_size(cache->bytes).text);
        print_bytes("budget", cache->budget_used, cache->budget,
                    ", which the caches share, from half of the lock limit");
    }
    if (cache->max_host_bytes < cache->max_bytes)
        print_bytes("host", cache->bytes - cache->device_bytes, cache->max_host_bytes, "");
    if (cache->device_bytes || cache->max_device_bytes < cache->max_bytes)
        print_bytes("devices", cache->device_bytes, cache->max_device_bytes, " for each");
    print_label("regions");
    if (cache->max_regions == NO_LIMIT)
        printf("%" PRIu64 ", no limit", cache->regions);
    else
        printf("%" PRIu64 " of %" PRIu64, cache->regions, cache->max_regions);
    printf("; %" PRIu64 " evicted, %" PRIu64 " invalidated\n", cache->total.evictions,
           cache->total.invalidations);
}

static void print_uncached(const struct cache *cache, bool with_recent)
{
    const char *label = "uncached";
    for (unsigned i = 0; i < PD_BOARD_REASONS; i++) {
        if (!cache->total.uncached[i])
            continue;
        const struct reason reason = reason_of(i);
        print_label(label);
        printf("%" PRIu64, cache->total.uncached[i]);
        if (with_recent)
            printf(" (+%" PRIu64 ")", cache->recent.uncached[i]);
        printf(" %s: %s\n", reason.name, reason.meaning);
        label = "";
    }
    if (*label)
        print_wrapped(label, "none");
}

static void print_cache(const struct sample *sample, const struct cache *cache)
{
    printf("%scache %" PRIu64, cli_style(stdout, CLI_BOLD), cache->serial);
    if (sample->copies > 1)
        printf(" in copy %u of libpindown", cache->copy);
    printf("%s\n", cli_style(stdout, CLI_PLAIN));
    print_wrapped("monitor", cache->monitor);
    print_wrapped("why", cache->why);
    print_gets("total", &cache->total);
    if (sample->seconds > 0)
        print_gets("recent", &cache->recent);
    print_limits(cache);
    print_wrapped("fork", cache->at_fork.meaning);
    if (cache->total.failed_pins || cache->total.failed_unpins) {
        print_label("failed");
        printf("%" PRIu64 " pins, %" PRIu64 " unpins\n", cache->total.failed_pins,
               cache->total.failed_unpins);
    }
    print_uncached(cache, sample->seconds > 0);
    for (size_t i = 0; i < cache->warning_count; i++)
        print_wrapped("warning", cache->warnings[i]);
}

void stat_print_text(const struct sample *sample)
{
    printf("%sprocess %d (%s): %zu cache%s", sample->seconds > 0 ? "\n" : "", (int)sample->pid,
           sample->command, sample->count, sample->count == 1 ? "" : "s");
    if (sample->seconds > 0)
        printf(", %.2f s later", sample->seconds);
    putchar('\n');
    for (size_t i = 0; i < sample->count; i++)
        print_cache(sample, &sample->caches[i]);
}
