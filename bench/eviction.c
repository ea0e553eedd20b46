/* SPDX-License-Identifier: MIT */
/*
 * The cache's hit rate against an exact LRU list of the same capacity, on the same requests.
 * These are counts, not times, so the backend pins nothing and a busy machine changes nothing.
 */
#include "workload.h"

#include <pindown/pindown.h>

#include <err.h>
#include <getopt.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* In multiples of the capacity. */
enum { BUFFERS = 10, WARM_UP = 20, MEASURED = 200, REQUESTS = WARM_UP + MEASURED };

struct pattern {
    const char *kind, *name;
    void (*fill)(size_t *trace, size_t capacity, double parameter);
    double parameter;
};

static void fill_skewed(size_t *trace, size_t capacity, double exponent)
{
    struct zipf zipf;
    zipf_init(&zipf, BUFFERS * capacity, exponent, 1);
    for (size_t i = 0; i < REQUESTS * capacity; i++)
        trace[i] = zipf_next(&zipf);
    zipf_free(&zipf);
}

/* Recency beats frequency here, so this is where a policy tuned for the other rows pays. */
static void fill_moving(size_t *trace, size_t capacity, double exponent)
{
    fill_skewed(trace, capacity, exponent);
    for (size_t i = 0; i < REQUESTS * capacity; i++)
        trace[i] = (trace[i] + i / (10 * capacity) * capacity) % (BUFFERS * capacity);
}

static void fill_loop(size_t *trace, size_t capacity, double length)
{
    for (size_t i = 0; i < REQUESTS * capacity; i++)
        trace[i] = i % (size_t)(length * (double)capacity);
}

/* Two loops take turns, so each comes back while the cache is full of the other. */
static void fill_moving_loop(size_t *trace, size_t capacity, double length)
{
    const size_t lap = (size_t)(length * (double)capacity);
    for (size_t i = 0; i < REQUESTS * capacity; i++)
        trace[i] = i % lap + i / (10 * lap) % 2 * lap;
}

/* Of each period, the first share of requests scans; the rest go to a hot set that would fit. */
static void fill_scan(size_t *trace, size_t capacity, size_t period, double share)
{
    const size_t hot = capacity * 3 / 4, cold = BUFFERS * capacity - hot;
    struct zipf zipf;
    zipf_init(&zipf, hot, 0.5, 1);
    for (size_t i = 0, scanned = 0; i < REQUESTS * capacity; i++) {
        const bool scanning = (double)(i % period) < share * (double)period;
        trace[i] = scanning ? hot + scanned++ % cold : zipf_next(&zipf);
    }
    zipf_free(&zipf);
}

static void fill_scan_bursts(size_t *trace, size_t capacity, double share)
{
    fill_scan(trace, capacity, 10 * capacity, share);
}

static void fill_scan_mixed(size_t *trace, size_t capacity, double share)
{
    fill_scan(trace, capacity, 4, share);
}

static const struct pattern patterns[] = {
    {"skewed", "Zipf 0.6", fill_skewed, 0.6},
    {"skewed", "Zipf 0.9", fill_skewed, 0.9},
    {"skewed", "Zipf 1.2", fill_skewed, 1.2},
    {"skewed", "Zipf 0.9, the favourites move", fill_moving, 0.9},
    {"looping", "exactly the capacity", fill_loop, 1},
    {"looping", "1.1 times the capacity", fill_loop, 1.1},
    {"looping", "1.25 times the capacity", fill_loop, 1.25},
    {"looping", "1.5 times the capacity", fill_loop, 1.5},
    {"looping", "twice the capacity", fill_loop, 2},
    {"looping", "1.25 times, moving every 10 laps", fill_moving_loop, 1.25},
    {"looping", "0.75 times, moving every 10 laps", fill_moving_loop, 0.75},
    {"scanning", "bursts of twice the capacity", fill_scan_bursts, 0.2},
    {"scanning", "every fourth request", fill_scan_mixed, 0.25},
    {"scanning", "every second request", fill_scan_mixed, 0.5},
};

/* A node of a circular list, indexed by buffer. */
struct link {
    size_t newer, older;
    bool listed;
};

static void unlist(struct link *links, size_t node)
{
    links[links[node].newer].older = links[node].older;
    links[links[node].older].newer = links[node].newer;
    links[node].listed = false;
}

static size_t lru_hits(const size_t *trace, size_t capacity)
{
    const size_t head = BUFFERS * capacity;
    struct link *const links = workload_calloc(head + 1, sizeof *links);
    links[head] = (struct link){head, head, true};
    size_t hits = 0, listed = 0;
    for (size_t i = 0; i < REQUESTS * capacity; i++) {
        const size_t node = trace[i];
        if (links[node].listed) {
            hits += i >= WARM_UP * capacity;
            unlist(links, node);
        } else if (listed == capacity) {
            unlist(links, links[head].newer);
        } else {
            listed++;
        }
        links[node] = (struct link){.newer = head, .older = links[head].older, .listed = true};
        links[links[head].older].newer = node;
        links[head].older = node;
    }
    free(links);
    return hits;
}

/* The backend keeps its own count, so that the result does not rest on the cache's word. */
struct device {
    size_t pins, live, most_live;
};

static int count_pin(void *ctx, const struct pindown_request *req, void **handle)
{
    struct device *const device = ctx;
    device->pins++;
    if (++device->live > device->most_live)
        device->most_live = device->live;
    *handle = req->addr;
    return 0;
}

static int count_unpin(void *ctx, void *handle)
{
    (void)handle;
    ((struct device *)ctx)->live--;
    return 0;
}

static size_t pindown_hits(const size_t *trace, size_t capacity)
{
    static const struct pindown_backend backend = {
        .size = sizeof backend, .pin = count_pin, .unpin = count_unpin};
    const struct pindown_options options = {
        .size = sizeof options, .max_bytes = SIZE_MAX, .max_regions = capacity};
    const size_t page = (size_t)sysconf(_SC_PAGESIZE), len = BUFFERS * capacity * page;
    char *const buffers = workload_map(len);
    struct device device = {0};
    struct pindown_cache *cache;
    if (pindown_open(&backend, &device, &options, &cache) != 0)
        errx(EXIT_FAILURE, "%s", pindown_last_error());
    for (size_t i = 0; i < REQUESTS * capacity; i++) {
        if (i == WARM_UP * capacity)
            device.pins = 0;
        struct pindown_ref *ref;
        if (pindown_get(cache, buffers + trace[i] * page, page, 0, &ref) != 0)
            errx(EXIT_FAILURE, "%s", pindown_last_error());
        pindown_put(ref);
    }
    if (device.most_live != capacity)
        errx(EXIT_FAILURE, "the cache held up to %zu registrations, not its capacity of %zu",
             device.most_live, capacity);
    if (pindown_close(cache) != 0)
        errx(EXIT_FAILURE, "%s", pindown_last_error());
    munmap(buffers, len);
    return MEASURED * capacity - device.pins;
}

static void compare(struct report *report, const struct pattern *pattern, size_t capacity)
{
    size_t *const trace = workload_calloc(REQUESTS * capacity, sizeof *trace);
    pattern->fill(trace, capacity, pattern->parameter);
    const double requests = (double)(MEASURED * capacity);
    const double lru = (double)lru_hits(trace, capacity) / requests;
    const double ours = (double)pindown_hits(trace, capacity) / requests;
    free(trace);
    report_text(report, "%-9s %-33s %8zu %7.2f%% %7.2f%% %+7.2f\n", pattern->kind, pattern->name,
                capacity, 100 * lru, 100 * ours, 100 * (ours - lru));
    report_row(report,
               "\"kind\": \"%s\", \"pattern\": \"%s\", \"capacity\": %zu, \"lru\": %.5f, "
               "\"pindown\": %.5f",
               pattern->kind, pattern->name, capacity, lru, ours);
}

static const char usage[] =
    "Usage: bench-eviction [--capacity N] [--json[=FILE]]\n"
    "Compare the cache's hit rate with that of an exact LRU list.\n\n"
    "  --capacity N   registrations that both may hold (default: 64, then 1024)\n"
    "  --json[=FILE]  write JSON to FILE, or print it in place of the table\n";

int main(int argc, char **argv)
{
    static const struct option options[] = {{"capacity", required_argument, NULL, 'c'},
                                            {"json", optional_argument, NULL, 'j'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    size_t capacities[] = {64, 1024, 0};
    const char *json = NULL;
    int option;
    while ((option = getopt_long(argc, argv, "h", options, NULL)) == 'c' || option == 'j') {
        if (option == 'j') {
            json = optarg ? optarg : "-";
        } else {
            capacities[0] = workload_number("--capacity", optarg, 10, 100000);
            capacities[1] = 0;
        }
    }
    if (option != -1 || optind < argc) {
        fputs(usage, option == 'h' ? stdout : stderr);
        return option == 'h' ? EXIT_SUCCESS : 2;
    }

    struct report report;
    report_open(&report, json, "\"benchmark\": \"eviction\", \"unit\": \"hits per request\"");
    report_text(&report, "%-43s %8s %8s %8s %7s\n", "Hit rate", "capacity", "LRU", "pindown",
                "points");
    for (const size_t *capacity = capacities; *capacity; capacity++)
        for (size_t i = 0; i < sizeof patterns / sizeof *patterns; i++)
            compare(&report, &patterns[i], *capacity);
    report_close(&report);
    return EXIT_SUCCESS;
}
