/* SPDX-License-Identifier: MIT */
/* What the cache is worth to a program that does real I/O on really pinned pages. */
#include "io.h"
#include "../tools/common/now.h"
#include "workload.h"

#include <err.h>
#include <getopt.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MIN_ROUNDS = 3, MAX_PAIRS = 2001, DEFAULT_SECONDS = 192 };

static const struct io_job *const jobs[] = {&io_reader, &io_sender};
static const size_t lengths[] = {4 << 10, 64 << 10, 1 << 20, IO_MAX_LEN};
enum { JOBS = 2, LENGTHS = sizeof lengths / sizeof *lengths, ROWS = JOBS * LENGTHS * 2 };

struct settings {
    const char *folder, *json;
    size_t seconds, max_len;
};

struct row {
    struct io_cost best[IO_METHODS];
    double over_pool;
    unsigned rounds;
};

static double seconds_now(void)
{
    return (double)cli_now_ns() / 1e9;
}

/* A few percent drown in the noise between rounds, so this is the median of adjacent pairs. */
static double measure_over_pool(struct io_workload *work, double seconds)
{
    double ratios[MAX_PAIRS];
    size_t pairs = 0;
    for (const double end = seconds_now() + seconds;
         pairs < MIN_ROUNDS || (pairs < MAX_PAIRS && seconds_now() < end); pairs++) {
        const double first = io_workload_run(work, pairs % 2 ? IO_POOL : IO_PINDOWN).cpu_ns;
        const double second = io_workload_run(work, pairs % 2 ? IO_PINDOWN : IO_POOL).cpu_ns;
        ratios[pairs] = pairs % 2 ? second / first : first / second;
    }
    return workload_median(ratios, pairs);
}

/* A round runs each method once. The order rotates by one from round to round. */
static struct row measure(struct io_workload *work, double seconds)
{
    struct row row = {0};
    for (const double end = seconds_now() + seconds; row.rounds < MIN_ROUNDS || seconds_now() < end;
         row.rounds++) {
        for (unsigned i = 0; i < IO_METHODS; i++) {
            const enum io_method method = (row.rounds + i) % IO_METHODS;
            const struct io_cost cost = io_workload_run(work, method);
            struct io_cost *const best = &row.best[method];
            best->cpu_ns = row.rounds ? fmin(best->cpu_ns, cost.cpu_ns) : cost.cpu_ns;
            best->wall_ns = row.rounds ? fmin(best->wall_ns, cost.wall_ns) : cost.wall_ns;
            best->pins = fmax(best->pins, cost.pins);
        }
    }
    return row;
}

static void print_name(const struct report *report, const struct io_workload *work)
{
    const size_t len = work->target->len;
    report_text(report, "%-14s %3zu %s ", work->job->name, len >> (len >> 20 ? 20 : 10),
                len >> 20 ? "MiB" : "KiB");
}

static void print_row(struct report *report, const struct io_workload *work, const struct row *row)
{
    const struct io_cost *const plain = &row->best[IO_PLAIN];
    const struct io_cost *const each = &row->best[IO_EACH_TIME];
    const struct io_cost *const ours = &row->best[IO_PINDOWN], *const pool = &row->best[IO_POOL];
    print_name(report, work);
    report_text(report, "%-5s %9.2f %9.2f %9.2f %9.2f %7.3f %7.3f %5.1f%% %6u\n",
                work->frees ? "yes" : "no", plain->cpu_ns / 1e3, each->cpu_ns / 1e3,
                ours->cpu_ns / 1e3, pool->cpu_ns / 1e3, ours->cpu_ns / plain->cpu_ns,
                row->over_pool, 100 * (1 - ours->pins), row->rounds);
    report_row(report,
               "\"job\": \"%s\", \"bytes\": %zu, \"frees\": %s, \"buffers\": %zu, \"rounds\": %u, "
               "\"hit_rate\": %.4f, \"over_pool\": %.4f, \"cpu_ns\": {\"plain\": %.0f, "
               "\"each_time\": %.0f, "
               "\"pindown\": %.0f, \"pool\": %.0f}, \"wall_ns\": {\"plain\": %.0f, "
               "\"each_time\": %.0f, \"pindown\": %.0f, \"pool\": %.0f}",
               work->job->name, work->target->len, work->frees ? "true" : "false",
               work->buffer_count, row->rounds, 1 - ours->pins, row->over_pool, plain->cpu_ns,
               each->cpu_ns, ours->cpu_ns, pool->cpu_ns, plain->wall_ns, each->wall_ns,
               ours->wall_ns, pool->wall_ns);
}

static void print_skip(struct report *report, const struct io_workload *work, const char *why)
{
    print_name(report, work);
    report_text(report, "skipped: %s\n", why);
    report_row(report, "\"job\": \"%s\", \"bytes\": %zu, \"skipped\": \"%s\"", work->job->name,
               work->target->len, why);
}

static void run_rows(struct report *report, struct io_workload *work, double seconds)
{
    /* The receiver is forked first, so that it shares no buffer copy-on-write. */
    const char *obstacle = work->job->open(work->target);
    if (obstacle) {
        print_skip(report, work, obstacle);
        return;
    }
    obstacle = io_workload_begin(work);
    if (obstacle)
        print_skip(report, work, obstacle);
    for (int frees = 0; frees < 2 && !obstacle; frees++) {
        work->frees = frees;
        struct row row = measure(work, seconds / 3);
        row.over_pool = frees ? row.best[IO_PINDOWN].cpu_ns / row.best[IO_POOL].cpu_ns
                              : measure_over_pool(work, seconds * 4 / 3);
        print_row(report, work, &row);
    }
    io_workload_end(work);
    work->job->close(work->target);
}

static const char usage[] =
    "Usage: bench-io [--dir FOLDER] [--seconds N] [--max-kib N] [--json[=FILE]]\n"
    "Measure the CPU time of io_uring reads and sends four ways: with plain buffers, registering\n"
    "each time, through pindown, and from a pool registered by hand.\n\n"
    "Up to 64 buffers are reused in a Zipf pattern, up to 8 at a time. In the rows that free,\n"
    "every 16th use ends with munmap and a new buffer, except in the pool. Each time is the least\n"
    "of the interleaved rounds; with no frees, /pool is the median of adjacent pairs. Sends go\n"
    "over loopback, where the kernel still copies once.\n\n"
    "  --dir FOLDER   where the 48 MiB file to be read is made (default: here)\n"
    "  --seconds N    time to spread over the rows, which get at least 3 rounds (default: 192)\n"
    "  --max-kib N    leave out larger transfers\n"
    "  --json[=FILE]  write JSON to FILE, or print it in place of the table\n";

static struct settings read_settings(int argc, char **argv)
{
    static const struct option options[] = {
        {"dir", required_argument, NULL, 'd'},     {"seconds", required_argument, NULL, 's'},
        {"max-kib", required_argument, NULL, 'm'}, {"json", optional_argument, NULL, 'j'},
        {"help", no_argument, NULL, 'h'},          {0}};
    struct settings settings = {.folder = ".", .seconds = DEFAULT_SECONDS, .max_len = IO_MAX_LEN};
    int option;
    while ((option = getopt_long(argc, argv, "h", options, NULL)) > 0 && strchr("dsmj", option)) {
        if (option == 'd')
            settings.folder = optarg;
        else if (option == 's')
            settings.seconds = workload_number("--seconds", optarg, 0, 86400);
        else if (option == 'm')
            settings.max_len = workload_number("--max-kib", optarg, 4, IO_MAX_LEN >> 10) << 10;
        else
            settings.json = optarg ? optarg : "-";
    }
    if (option != -1 || optind < argc) {
        fputs(usage, option == 'h' ? stdout : stderr);
        exit(option == 'h' ? EXIT_SUCCESS : 2);
    }
    return settings;
}

int main(int argc, char **argv)
{
    const struct settings settings = read_settings(argc, argv);
    struct io_uring ring;
    const int error = io_uring_queue_init(IO_DEPTH, &ring, 0);
    if (error)
        errx(77, "skipped: no io_uring here: %s", strerror(-error));

    struct report report;
    report_open(&report, settings.json, "\"benchmark\": \"io\", \"unit\": \"ns per transfer\"");
    report_text(&report, "%-22s %-5s %9s %9s %9s %9s %7s %7s %6s %6s\n", "CPU us per transfer",
                "frees", "plain", "each time", "pindown", "pool", "/plain", "/pool", "hits",
                "rounds");
    for (size_t job = 0; job < JOBS; job++) {
        for (size_t i = 0; i < LENGTHS && lengths[i] <= settings.max_len; i++) {
            struct io_target target = {.folder = settings.folder, .len = lengths[i]};
            struct io_workload work = {.ring = &ring, .job = jobs[job], .target = &target};
            run_rows(&report, &work, (double)settings.seconds / ROWS);
        }
    }
    report_close(&report);
    io_uring_queue_exit(&ring);
    return EXIT_SUCCESS;
}
