/* SPDX-License-Identifier: MIT */
/*
 * Pools as transfer engines have them: how many registrations their gets take, what a checked hit
 * costs beside a registration, and how long it takes to add an arena. Each measurement has a
 * process of its own, and a time is the median over the turns.
 */
#include "null_backend.h"
#include "patterns.h"
#include "samples.h"
#include "workload.h"

#include <pindown/uring.h>

#include <err.h>
#include <liburing.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)
enum { TURNS = 3, ROUNDS = 20, SLOW_DOMAINS = 8, SLOW_PIN_US = 200000 };

/* It is shared with the process that measures. */
static double *results;

static struct pindown_cache *open_counting(size_t domains, uintptr_t pin_us, uint64_t backend_flags,
                                           uint32_t flags)
{
    const struct pindown_backend backend = {sizeof backend, pin_nothing, unpin_nothing,
                                            .flags = backend_flags};
    const struct pindown_options options = {sizeof options, .max_bytes = SIZE_MAX, .flags = flags};
    const struct pindown_backend *backends[SLOW_DOMAINS];
    void *ctxs[SLOW_DOMAINS];
    for (size_t i = 0; i < domains; i++)
        backends[i] = &backend, ctxs[i] = (void *)pin_us;
    struct pindown_cache *cache;
    need(pindown_open_many(backends, ctxs, domains, &options, &cache));
    return cache;
}

static struct pindown_cache *open_uring(uint32_t monitor)
{
    static struct io_uring rings[PINDOWN_MONITOR_DISABLED + 1];
    const struct pindown_options options = {sizeof options, .monitor = monitor};
    struct pindown_cache *cache;
    if (io_uring_queue_init(1, &rings[monitor], 0) != 0)
        errx(EXIT_FAILURE, "there is no io_uring");
    need(pindown_uring_open(&rings[monitor], NULL, &options, &cache));
    return cache;
}

/* Sets the results, unless it fails. */
static bool apart(void (*measure)(size_t which, bool variant), size_t which, bool variant)
{
    fflush(stdout);
    const pid_t child = fork();
    if (child == 0) {
        measure(which, variant);
        _exit(EXIT_SUCCESS);
    }
    int status;
    return waitpid(child, &status, 0) == child && status == 0;
}

/* helped: with an arena, or for the windows with the option that merges them. */
static void count_pins(size_t which, bool helped)
{
    const struct pattern *const pattern = &patterns[which];
    const struct pindown_stats stats =
        pattern_run(pattern,
                    open_counting(1, 0, pattern->fork_marks ? PINDOWN_BACKEND_FORK_HOLES : 0,
                                  helped && pattern->windows ? PINDOWN_OPTION_MERGE_REMOTE : 0),
                    helped);
    results[0] = (double)stats.pins;
    results[1] = (double)stats.bytes_pinned / (double)MIB;
}

static void print_counts(void)
{
    printf("%-52s %20s %20s\n", "Registrations, and MiB pinned at the end", "plain",
           "arena, or merging");
    for (size_t which = 0; which < PATTERNS; which++) {
        printf("%-52s", patterns[which].name);
        for (int helped = 0; helped < 2; helped++)
            if (apart(count_pins, which, helped))
                printf(" %12.0f %7.0f", results[0], results[1]);
        puts("");
    }
}

/* registers: with no cache. The slices lie at random in a pool that is registered whole. */
static void time_gets(size_t len, bool registers)
{
    const size_t size = 64 * MIB, gets = 4 + 32 * MIB / (len + 32768);
    struct pindown_cache *const cache =
        open_uring(registers ? PINDOWN_MONITOR_DISABLED : PINDOWN_MONITOR_AUTO);
    char *const pool = memset(pattern_map(size, true), 1, size);
    struct pindown_ref *ref;
    need(pindown_get(cache, pool, size, 0, &ref));
    pindown_put(ref);
    uint64_t seed = 1;
    double times[ROUNDS];
    for (size_t round = 0; round < ROUNDS; round++) {
        const double start = now_ns();
        for (size_t i = 0; i < gets; i++) {
            need(pindown_get(cache, pool + next_random(&seed) % (size / len) * len, len, 0, &ref));
            pindown_put(ref);
        }
        times[round] = (now_ns() - start) / (double)gets / 1e3;
    }
    results[0] = workload_median(times, ROUNDS);
    struct pindown_stats stats = {.size = sizeof stats};
    need(pindown_stats(cache, &stats));
    if (stats.hits != (registers ? 0 : ROUNDS * gets))
        errx(EXIT_FAILURE, "the pool is not cached: it needs a lock limit of 128 MiB");
}

/* A hypervisor takes back a guest's free pages, and its faults would outweigh what is measured. */
static void warm_free_pages(size_t size)
{
    munmap(
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0),
        size);
}

enum start_up { PRIVATE, TRUSTED, CHECKED, SLOW };

/* plainly: by the backend alone, in pieces or domain by domain. No page has been touched. */
static void time_start_up(size_t which, bool plainly)
{
    const size_t size = which == SLOW ? MIB : 4 * GIB;
    const struct iovec pool = {pattern_map(size, which == TRUSTED || which == CHECKED), size};
    const struct pindown_request request = {sizeof request, pool.iov_base, size, 0,
                                            which == TRUSTED ? PINDOWN_REQUEST_SHARED : 0};
    struct pindown_cache *const cache =
        which == SLOW ? open_counting(SLOW_DOMAINS, SLOW_PIN_US, PINDOWN_BACKEND_ANY_THREAD, 0)
                      : open_uring(plainly ? PINDOWN_MONITOR_DISABLED : PINDOWN_MONITOR_AUTO);
    struct pindown_piece pieces[4];
    struct pindown_arena *arena;
    const struct pindown_ref *view;
    warm_free_pages(size + size / 16);
    const double start = now_ns();
    need(plainly ? pindown_get_list(cache, &pool, 1, 0, 0, pieces, &(size_t){4})
                 : pindown_arena_add(cache, &request, &arena));
    for (unsigned domain = 0; plainly && which == SLOW && domain < SLOW_DOMAINS; domain++)
        need(pindown_ref_on(pieces[0].ref, domain, &view));
    results[0] = (now_ns() - start) / 1e6;
}

static void compare(const char *name, void (*measure)(size_t which, bool variant), size_t which)
{
    double times[2][TURNS];
    for (size_t turn = 0; turn < TURNS; turn++) {
        for (int variant = 0; variant < 2; variant++) {
            if (!apart(measure, which, variant)) {
                printf("%-52s not run\n", name);
                return;
            }
            times[variant][turn] = results[0];
        }
    }
    const double ours = workload_median(times[0], TURNS), plain = workload_median(times[1], TURNS);
    printf("%-52s %12.2f %12.2f %7.2f\n", name, ours, plain, plain / ours);
}

int main(int argc, char **argv)
{
    if (argc > 1) {
        fprintf(stderr, "Usage: %s\nMeasure shared pools and arenas. It needs 5 GiB.\n", argv[0]);
        return 2;
    }
    results = (double *)pattern_map(2 * sizeof *results, true);
    print_counts();
    printf("\n%-52s %12s %12s %7s\n", "A slice of a memfd on io_uring, in microseconds",
           "checked hit", "no cache", "ratio");
    compare("4 KiB", time_gets, 4096);
    compare("64 KiB", time_gets, 65536);
    compare("1 MiB", time_gets, MIB);
    compare("16 MiB", time_gets, 16 * MIB);
    printf("\n%-52s %12s %12s %7s\n", "Start-up, in milliseconds", "arena", "plain", "ratio");
    compare("4 GiB of private memory on io_uring", time_start_up, PRIVATE);
    compare("4 GiB of a memfd, trusted", time_start_up, TRUSTED);
    compare("4 GiB of a memfd, checked", time_start_up, CHECKED);
    compare("eight domains whose pins sleep for 200 ms", time_start_up, SLOW);
    return EXIT_SUCCESS;
}
