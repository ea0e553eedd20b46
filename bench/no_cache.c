/* SPDX-License-Identifier: MIT */
/*
 * The cases in which a cache has most to lose, on io_uring, against the same calls with no cache.
 * The two take turns, each in a process of its own, and a time is the median over the turns.
 */
#include "samples.h"
#include "workload.h"

#include <pindown/uring.h>

#include <err.h>
#include <liburing.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { KIB = 1 << 10, MIB = 1 << 20, TURNS = 5, USUAL_LIMIT = 8 * MIB, UNUSED_ID = 64000 };

struct row {
    const char *name;
    size_t len, buffers, gets;
    bool huge_pages;
    bool forks; /* with no lock limit; the other rows have the usual one */
    uint32_t flags;
};

static const struct row rows[] = {
    {"a get of 4 KiB, in a loop over 64 MiB", 4 * KIB, 16384, 100000, false, false, 0},
    {"the same, on transparent huge pages", 4 * KIB, 16384, 100000, true, false, 0},
    {"a get of 256 KiB, in a loop over 64 MiB", 256 * KIB, 256, 20000, false, false, 0},
    {"a get of 1 MiB, in a loop over 5 MiB", MIB, 5, 10000, false, false, 0},
    {"a fork, after 2 GiB have been used", 16 * MIB, 128, 128, false, true, 0},
    {"the same, with PINDOWN_OPTION_KEEP_AT_FORK", 16 * MIB, 128, 128, false, true,
     PINDOWN_OPTION_KEEP_AT_FORK},
};

/* It is shared with the process that measures. The time stays 0 if that cannot be done here. */
static struct result {
    double us, hit_rate;
} * result;

static bool take_usual_limit(void)
{
    return setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){USUAL_LIMIT, USUAL_LIMIT}) == 0 &&
           (geteuid() != 0 || setuid(UNUSED_ID) == 0);
}

static bool use_buffers(struct pindown_cache *cache, const struct row *row, const char *array)
{
    for (size_t i = 0; i < row->gets; i++) {
        struct pindown_ref *ref;
        if (pindown_get(cache, array + i % row->buffers * row->len, row->len, 0, &ref) != 0)
            return false;
        pindown_put(ref);
    }
    return true;
}

static double time_fork(void)
{
    const double start = now_ns();
    const pid_t child = fork();
    if (child == 0)
        _exit(EXIT_SUCCESS);
    const double ns = now_ns() - start;
    if (waitpid(child, NULL, 0) != child)
        err(EXIT_FAILURE, "fork");
    return ns;
}

static void measure(const struct row *row, uint32_t monitor)
{
    const struct pindown_options options = {
        .size = sizeof options, .monitor = monitor, .flags = row->flags};
    struct io_uring ring;
    struct pindown_cache *cache;
    if ((!row->forks && !take_usual_limit()) || io_uring_queue_init(1, &ring, 0) != 0 ||
        pindown_uring_open(&ring, NULL, &options, &cache) != 0)
        return;
    char *const array = workload_map(row->len * row->buffers);
    madvise(array, row->len * row->buffers, row->huge_pages ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
    memset(array, 1, row->len * row->buffers);
    const double start = now_ns();
    if (!use_buffers(cache, row, array))
        return;
    result->us = (row->forks ? time_fork() : (now_ns() - start) / (double)row->gets) / 1e3;
    struct pindown_stats stats = {.size = sizeof stats};
    pindown_stats(cache, &stats);
    result->hit_rate = (double)stats.hits / (double)row->gets;
    pindown_close(cache);
}

static double take_turn(const struct row *row, uint32_t monitor)
{
    *result = (struct result){0, 0};
    const pid_t child = fork();
    if (child == 0) {
        measure(row, monitor);
        _exit(EXIT_SUCCESS);
    }
    int status;
    if (waitpid(child, &status, 0) != child || status != 0)
        errx(EXIT_FAILURE, "the process that measures has failed");
    return result->us;
}

int main(int argc, char **argv)
{
    if (argc > 1) {
        fprintf(stderr, "Usage: %s\nCompare the worst cases of a cache with having none.\n",
                argv[0]);
        return 2;
    }
    result = mmap(NULL, sizeof *result, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (result == MAP_FAILED)
        err(EXIT_FAILURE, "mmap");
    printf("%-44s %12s %12s %7s %6s\n", "Microseconds", "disabled", "auto", "ratio", "hits");
    for (const struct row *row = rows; row < rows + sizeof rows / sizeof *rows; row++) {
        double off[TURNS], on[TURNS];
        for (size_t turn = 0; turn < TURNS; turn++) {
            off[turn] = take_turn(row, PINDOWN_MONITOR_DISABLED);
            on[turn] = take_turn(row, PINDOWN_MONITOR_AUTO);
        }
        const double without = workload_median(off, TURNS), with = workload_median(on, TURNS);
        if (without > 0 && with > 0)
            printf("%-44s %12.1f %12.1f %7.2f %5.0f%%\n", row->name, without, with, with / without,
                   100 * result->hit_rate);
        else
            printf("%-44s not run: it needs io_uring and a larger lock limit\n", row->name);
    }
    return EXIT_SUCCESS;
}
